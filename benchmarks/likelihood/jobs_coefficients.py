"""Speed jobs for `glm` and `cox`: float64 NumPy input to finished standard errors."""

import functools
from typing import Any

import numpy as np
from scipy import special

import jdeconv as jd
from benchmarks.harness import SD, Data, Job

NOISE = jd.noise.Normal(sd=SD)


@functools.cache
def study(n: int) -> tuple[Any, ...]:
    """As in `time_peers.R`: w, two covariates and an event. Then a number, and a time."""
    rng = np.random.default_rng(2027)
    x = rng.choice([-2.5, 2.5], n) + rng.normal(size=n)
    z = np.c_[rng.normal(size=n), rng.random(n) < 0.4]
    link = 0.4 * x + z @ [0.5, -0.5]
    responses = (
        rng.random(n) < special.expit(link),
        rng.normal(link),
        rng.exponential(np.exp(-link)),
    )
    return x + SD * rng.normal(size=n), z, *responses


def logistic(d: Data) -> Any:
    w, z, event, *_ = study(len(d.w))
    return jd.glm(w, event, NOISE, covariates=z, family="binomial").bse


def linear(d: Data) -> Any:
    w, z, _, y, _ = study(len(d.w))
    return jd.glm(w, y, NOISE, covariates=z).bse


def hazards(d: Data) -> Any:
    w, z, *_, time = study(len(d.w))
    return jd.cox(w, np.minimum(time, 1), time < 1, NOISE, covariates=z).bse


JOBS = [
    Job("glm, logistic", 1000, logistic, "simex_glm", 30),
    Job("glm, logistic", 10**4, logistic, "simex_glm", 30),
    Job("glm, logistic", 10**6, logistic),
    Job("glm, linear", 10**4, linear),
    Job("cox", 10**4, hazards),
]
