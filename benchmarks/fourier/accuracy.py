"""The Fourier estimators on the panel, and the cost of estimating the error law.

The R packages' errors on the same samples are read from $JDECONV_REFERENCE_DIR, if it is set.
"""

import collections
import csv
import os
from pathlib import Path

import numpy as np

import jdeconv as jd
from benchmarks import panel

LAWS = {"normal": jd.noise.Normal, "laplace": jd.noise.Laplace}
ESTIMATORS = {
    "kde": jd.kde,
    "minimum_contrast": jd.minimum_contrast,
    "ignoring the error": lambda w, _: jd.kde(w, jd.noise.Exact()),
}


def peer_errors() -> dict[str, dict[int, dict[int, float]]]:
    """Each package's integrated squared error, by cell and replicate."""
    errors: dict = collections.defaultdict(lambda: collections.defaultdict(dict))
    if folder := os.environ.get("JDECONV_REFERENCE_DIR"):
        with (Path(folder) / "panel" / "peer_ise.csv").open() as file:
            for row in csv.DictReader(file):
                errors[row["peer"]][int(row["cell"])][int(row["replicate"])] = float(row["ise"])
    return errors


def on_the_panel() -> None:
    peers, means = peer_errors(), collections.defaultdict(list)
    for cell in panel.cells():
        noise = LAWS[cell.error](sd=cell.error_sd)
        replicates = peers["deconvolve"][cell.index] or range(10)
        for name, estimator in ESTIMATORS.items():
            fits = (estimator(panel.draw(cell, r), noise) for r in replicates)
            means[name].append(np.mean([panel.ise(cell, fit.pdf(cell.grid)) for fit in fits]))
        for name in ("deconvolve", "deamer"):
            if errors := peers[name][cell.index]:
                means[name].append(np.mean([errors[r] for r in replicates]))
    print("Geometric mean over cells of the mean integrated squared error")
    for name, values in means.items():
        print(f"  {name:20} {np.exp(np.mean(np.log(values))):.5f}")


def with_replicates(n: int = 600, samples: int = 40) -> None:
    print(f"Error with the law from 1 to 3 replicates a row, over that with the true law (n = {n})")
    rng = np.random.default_rng(0)
    for cell in panel.cells():
        if cell.n != 250 or cell.ratio == 0.1:
            continue
        totals = np.zeros(2)
        for _ in range(samples):
            counts, shape = rng.integers(1, 4, n), (n, 3)
            normal = cell.error == "normal"
            u = rng.normal(size=shape) if normal else rng.laplace(scale=0.5**0.5, size=shape)
            matrix = cell.target.sample(rng, n)[:, None] + cell.error_sd * u
            matrix[np.arange(3) >= counts[:, None]] = np.nan
            w, estimated = jd.noise.from_replicates(matrix)
            _, law = jd.noise.from_replicates(matrix, family=cell.error)
            true = law.replace(sd=cell.error_sd / np.sqrt(counts))
            true = true if normal else true.replace(single_sd=cell.error_sd)
            totals += [panel.ise(cell, jd.kde(w, x).pdf(cell.grid)) for x in (estimated, true)]
        print(f"  {cell.target.name:15} {cell.error:8} {cell.ratio:5} {totals[0] / totals[1]:.2f}")


if __name__ == "__main__":
    on_the_panel()
    with_replicates()
