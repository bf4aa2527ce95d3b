"""Compare standard errors from replicate weights with R's survey package, which this needs."""

import collections
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import jdeconv as jd


def mean_and_total(w: Any, weights: Any) -> np.ndarray:
    return np.array([np.average(w, weights=weights), w @ weights])


def simulated(script: str) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Each table that an R script writes, with the line that it prints for it."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["Rscript", str(Path(__file__).with_name(script)), folder]
        for line in subprocess.check_output(command, text=True).splitlines():
            file, *figures = line.split()
            yield np.loadtxt(Path(folder, file)), figures


def main() -> None:
    differences = collections.defaultdict(list)
    for table, (design, *figures) in simulated("surveys.R"):
        *errors, freedom = map(float, figures)
        options = {"weights": table[:, 1], "replicate_weights": table[:, 2:]}
        found = jd.interval(mean_and_total, table[:, 0], bias_rate=None, **options)
        t = (found.high - found.estimate)[1] / found.standard_error[1]
        ratios = [*found.standard_error / np.array(errors), t / stats.t.ppf(0.975, freedom)]
        differences[design].append(np.abs(np.array(ratios) - 1))
    print("Largest differences in the standard errors of a mean and a total, and in Student's t")
    for design, rows in differences.items():
        print(f"{design:14}", *(f"{x:8.3%}" for x in np.max(rows, 0)))


if __name__ == "__main__":
    main()
