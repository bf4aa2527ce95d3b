"""Speed jobs for `kde` and `minimum_contrast`: float64 NumPy input to 512 density values."""

from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.harness import BANDWIDTH, SD, Data, Job, X

NOISE = jd.noise.Normal(sd=SD)


def given(d: Data) -> Any:
    return jd.kde(d.w, NOISE, bandwidth=BANDWIDTH).pdf(X)


def default(d: Data) -> Any:
    return jd.kde(d.w, NOISE).pdf(X)


def cross_validated(d: Data) -> Any:
    return jd.kde(d.w, NOISE, bandwidth="cv").pdf(X)


def per_row(d: Data) -> Any:
    return jd.kde(d.w_per_row, jd.noise.Normal(sd=d.sds), bandwidth=BANDWIDTH).pdf(X)


def contrast(d: Data) -> Any:
    return jd.minimum_contrast(d.w, NOISE).pdf(X)


jitted = jax.jit(lambda w: jd.kde(w, NOISE).pdf(X))
samples = jax.jit(jax.vmap(jitted))
bandwidths = jax.jit(jax.vmap(lambda w, h: jd.kde(w, NOISE, bandwidth=h).pdf(X), (None, 0)))
slope = jax.grad(lambda sd, w: jd.kde(w, jd.noise.Normal(sd=sd)).cdf(1.0))
jitted_slope = jax.jit(slope)

JOBS = [
    Job("kde, bandwidth given", 10**6, given, "decon_fft", 3),
    Job("kde, bandwidth given", 10**7, given, "decon_fft", 3),
    Job("kde, default", 1000, default, "decon_auto", 100),
    Job("kde, default", 10**5, default, "decon_auto", 3000),
    Job("kde, cross-validated", 250, cross_validated, "deconvolve_cv", 3000),
    Job(
        "kde, 10,000 samples under jit and vmap",
        250,
        lambda d: samples(d.w.reshape(-1, 250)),
        "decon_fft",
        4,
        fits=10_000,
    ),
    Job("kde, one sd a row", 10**4, per_row, "decon_het", 2000),
    Job("kde, one sd a row", 10**6, per_row, "decon_fft", 0.5),
    Job("minimum_contrast", 1000, contrast, "deamer", 50),
    *(
        Job(f"kde, {title}", n, call)
        for n in (1000, 10**6)
        for title, call in {
            "under jit": lambda d: jitted(d.w),
            "100 bandwidths under vmap": lambda d: bandwidths(d.w, np.linspace(0.3, 1, 100)),
            "grad": lambda d: slope(SD, d.w),
            "jit of grad": lambda d: jitted_slope(SD, d.w),
        }.items()
    ),
]
