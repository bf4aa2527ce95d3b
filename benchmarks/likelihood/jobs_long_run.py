"""Speed jobs for `long_run_mean` and `from_asymmetry`, which have samples of their own."""

import functools
from typing import Any

import numpy as np

import jdeconv as jd
from benchmarks.harness import Data, Job
from benchmarks.laws import asymmetry
from benchmarks.likelihood.recalls import LEVELS, NCI, OTHERS

SKEWED = asymmetry.sample(0, 0, 0)


@functools.cache
def recalls(name: str, rows: int) -> np.ndarray:
    return (NCI | OTHERS)[name].draw(np.random.default_rng(2027), rows)[0]


def percentiles(name: str, d: Data) -> Any:
    return jd.long_run_mean(recalls(name, len(d.w))).quantile(LEVELS)


def predictions(d: Data) -> Any:
    matrix = recalls("70% zeros, correlated", len(d.w))
    return jd.long_run_mean(matrix).posterior(matrix).mean()


def without_replicates(_: Data) -> Any:
    return jd.density(SKEWED, jd.noise.from_asymmetry(SKEWED)).pdf(asymmetry.GRID)


JOBS = [
    *(
        Job(f"long_run_mean, {name}", 4000, functools.partial(percentiles, name))
        for name in ("log-normal", "70% zeros, correlated", "two-peaked X")
    ),
    Job("long_run_mean and posterior means, 70% zeros", 4000, predictions),
    Job("from_asymmetry and density", asymmetry.ROWS, without_replicates),
]
