"""Speed jobs for `weighted_kde`: float64 NumPy input to finished density values."""

from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.fourier.jobs_kde import NOISE
from benchmarks.harness import SD, Data, Job, X

# ks evaluates on 151 × 151 points.
PLANE = np.stack(np.meshgrid(*[np.linspace(-9, 9, 151)] * 2), -1)


def default(d: Data) -> Any:
    return jd.weighted_kde(d.w, NOISE).pdf(X)


def ridge_given(d: Data) -> Any:
    return jd.weighted_kde(d.w, NOISE, ridge=1.0).pdf(X)


def in_plane(d: Data, **options: Any) -> Any:
    """The second variable is the first in reverse order, and so independent of it."""
    return jd.weighted_kde(
        np.c_[d.w, d.w[::-1]], jd.noise.MultivariateNormal(SD**2 * np.eye(2)), **options
    )


def plane_given(d: Data) -> Any:
    return in_plane(d, bandwidth=0.5 * np.eye(2), ridge=0.1).pdf(PLANE)


def plane_default(d: Data) -> Any:
    return in_plane(d).pdf(np.c_[X, X])


jitted = jax.jit(lambda w: jd.weighted_kde(w, NOISE).pdf(X))
samples = jax.jit(jax.vmap(jitted))
slope = jax.jit(jax.grad(lambda sd, w: jd.weighted_kde(w, jd.noise.Normal(sd=sd)).cdf(1.0)))

JOBS = [
    Job("weighted_kde, ridge 1", 1000, ridge_given, "deconwk_fixed", 50),
    Job("weighted_kde, default", 250, default, "deconwk_cv", 50),
    Job("weighted_kde, default", 10**6, default, "deconwk_fixed", 1, peer_n=1000),
    Job("weighted_kde, two variables, H and ridge given", 1000, plane_given, "ks_kdcde", 10),
    Job("weighted_kde, two variables, default", 1000, plane_default),
    Job("weighted_kde, two variables, default", 10**5, plane_default),
    Job("weighted_kde, under jit", 250, lambda d: jitted(d.w)),
    Job(
        "weighted_kde, 20 samples under jit and vmap",
        250,
        lambda d: samples(d.w.reshape(-1, 250)),
        fits=20,
    ),
    Job("weighted_kde, jit of grad", 250, lambda d: slope(SD, d.w)),
]
