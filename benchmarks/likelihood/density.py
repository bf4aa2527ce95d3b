"""The accuracy of `density` and of its posterior means.

    python -m benchmarks.likelihood.density [panel] [wide] [effects]

`panel` needs the R packages' errors, in panel/peer_ise.csv under JDECONV_REFERENCE_DIR. A gain is
the other method's mean integrated squared error over ours, as a geometric mean over cells.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import jdeconv as jd
from benchmarks import panel, wide_panel

LAWS = {"normal": jd.noise.Normal, "laplace": jd.noise.Laplace}
#: The effects that are not 0, as mixtures of normals: shares, means and sds.
SLABS = {
    "N(0, 1)": ([1], [0], [1]),
    "N(0, 2²)": ([1], [0], [2]),
    "N(0, 4²)": ([1], [0], [4]),
    "heavy-tailed": ([0.6, 0.3, 0.1], [0, 0, 0], [1, 3, 9]),
    "near ±3": ([0.5, 0.5], [-3, 3], [0.5, 0.5]),
    "skewed": ([0.5, 0.3, 0.2], [1, 3, 6], [0.7, 1.2, 2]),
}


def error(estimator: Callable[..., Any], cell: panel.Cell, replicate: int) -> float:
    fit = estimator(panel.draw(cell, replicate), LAWS[cell.error](sd=cell.error_sd))
    return panel.ise(cell, fit.pdf(cell.grid))


def show(gains: pd.DataFrame, *levels: str) -> None:
    logs = np.log(gains)
    print("all:", np.exp(logs.mean()).round(2).to_dict(), "worst:", gains.min().round(2).to_dict())
    for level in levels:
        print(np.exp(logs.groupby(level, sort=False).mean()).round(2).to_string(), flush=True)


def against_packages() -> None:
    peers = pd.read_csv(Path(os.environ["JDECONV_REFERENCE_DIR"]) / "panel" / "peer_ise.csv")
    peers, cells = peers[peers.peer != "naive"], panel.cells()
    samples = set(zip(peers.cell, peers.replicate, strict=True))
    ours = {(cell, r): error(jd.density, cells[cell], r) for cell, r in samples}
    peers = peers.assign(ours=[ours[key] for key in zip(peers.cell, peers.replicate, strict=True)])
    means = peers.groupby(["cell", "target", "peer"])[["ise", "ours"]].mean()
    gains = (means.ise / means.ours).unstack()
    show(pd.DataFrame({"deconvolve": gains.deconvolve, "best": gains.min(axis=1)}), "target")


def against_the_kde(replicates: int = 8) -> None:
    rows, refused = [], 0
    for cell in wide_panel.cells():
        for replicate in range(replicates):
            ours, unseen = error(jd.density, cell, replicate), cell.target in wide_panel.UNSEEN
            try:
                theirs = error(jd.kde, cell, replicate)
            except ValueError:
                refused += 1
                continue
            rows.append((cell.index, cell.target.name, cell.n, unseen, ours, theirs))
    table = pd.DataFrame(rows, columns=["cell", "target", "n", "unseen", "ours", "kde"])
    means = table.groupby(["cell", "target", "n", "unseen"]).mean()
    print(f"Left out: {refused} samples that kde refused.")
    show((means.kde / means.ours).to_frame("kde"), "unseen", "n", "target")


def effects(slab: str, share: float, seed: int, n: int = 5000) -> tuple[Any, ...]:
    """Effects, their estimates and standard errors, and the Bayes rule's estimates."""
    rng, (p, means, sds) = np.random.default_rng([seed, round(1000 * share)]), SLABS[slab]
    p, means, sds = np.r_[1 - share, share * np.array(p)], np.r_[0, means], np.r_[0, sds]
    part, sd = rng.choice(len(p), n, p=p), np.exp(rng.uniform(np.log(0.5), np.log(2), (n, 1)))
    x = means[part] + sds[part] * rng.normal(size=n)
    w = x[:, None] + sd * rng.normal(size=(n, 1))
    odds = p * stats.norm.pdf(w, means, np.hypot(sds, sd))
    shrunk = means + (w - means) * sds**2 / (sds**2 + sd**2)
    return x, w[:, 0], sd[:, 0], np.sum(odds * shrunk, 1) / odds.sum(1)


def against_the_bayes_rule(replicates: int = 10) -> None:
    def losses(slab: str, share: float, seed: int) -> tuple[float, float]:
        x, w, sd, bayes = effects(slab, share, seed)
        noise = jd.noise.Normal(sd=sd)
        ours = np.asarray(jd.density(w, noise).posterior(w, noise).mean())
        return np.mean((ours - x) ** 2), np.mean((bayes - x) ** 2)

    print("Squared error over the Bayes rule's, with 70%, 80%, 90%, 95% and 98% of effects at 0")
    for slab in SLABS:
        ratios = [
            np.divide(*np.mean([losses(slab, share, seed) for seed in range(replicates)], 0))
            for share in (0.3, 0.2, 0.1, 0.05, 0.02)
        ]
        print(slab, *(f"{ratio:.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    studies = {
        "panel": against_packages,
        "wide": against_the_kde,
        "effects": against_the_bayes_rule,
    }
    for name in sys.argv[1:] or studies:
        studies[name]()
