"""Speed jobs for groups, stacked fits and files."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import jdeconv as jd
from benchmarks.harness import SD, Data, Job

NOISE = jd.noise.Normal(sd=SD)


def medians(estimator: Any, count: int, d: Data) -> Any:
    groups = np.arange(len(d.w)) % count
    return jd.by_group(estimator, d.w, NOISE, groups=groups)[1].quantile(0.5)


def through_a_file(d: Data) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        jd.save(path := Path(folder, "fit.npz"), jd.density(d.w, NOISE))
        return jd.load(path)


JOBS = [
    *(
        Job(f"by_group, {k} medians of {fit.__name__}", 200 * k, functools.partial(medians, fit, k))
        for fit, k in ((jd.density, 5), (jd.kde, 5), (jd.kde, 256), (jd.kde, 1000))
    ),
    Job("density, save and load", 1000, through_a_file),
]
