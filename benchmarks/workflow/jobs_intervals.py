"""Speed jobs for what `interval` adds to its statistic, which here costs next to nothing."""

from typing import Any

import numpy as np

import jdeconv as jd
from benchmarks.harness import Data, Job


def rows(d: Data) -> Any:
    return jd.interval(np.mean, d.w).low


def survey(d: Data) -> Any:
    place = np.arange(len(d.w))
    design = {"strata": place % 15, "clusters": place % 2, "weights": d.sds}
    return jd.interval(np.average, d.w, **design).low


JOBS = [
    Job("interval for a plain mean", 1000, rows),
    Job("interval for a plain mean", 10**5, rows),
    Job("interval for a mean, in 15 strata of 2 clusters", 10**5, survey),
]
