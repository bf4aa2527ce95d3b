"""Speed jobs for the Fourier regressions and the Berkson model: NumPy input to 512 values."""

from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.harness import BANDWIDTH, SD, Data, Job, X

NOISE = jd.noise.Normal(sd=SD)


def curve(w: Any, y: Any, sd: Any = SD, **options: Any) -> Any:
    return jd.kernel_regression(w, y, jd.noise.Normal(sd=sd), **options).predict(X)


def default(d: Data) -> Any:
    return curve(d.w, d.y)


def given(degree: int) -> Any:
    return lambda d: curve(d.w, d.y, degree=degree, bandwidth=BANDWIDTH)


jitted = jax.jit(curve)
samples = jax.jit(jax.vmap(curve))
bandwidths = jax.jit(jax.vmap(lambda w, y, h: curve(w, y, bandwidth=h), (None, None, 0)))
slope = jax.jit(jax.grad(lambda sd, w, y: curve(w, y, sd)[300]))

JOBS = [
    Job("kernel_regression, degree 0, bandwidth given", 10**4, given(0), "decon_npr", 2000),
    Job("kernel_regression, degree 2, bandwidth given", 10**4, given(2), "decon_npr", 2000),
    Job("kernel_regression, default", 250, default, "deconvolve_simex", 1000),
    Job("kernel_regression, default", 10**5, default),
    Job("kernel_regression, default", 10**6, default),
    Job(
        "kernel_regression, 20 samples under jit and vmap",
        250,
        lambda d: samples(d.w.reshape(-1, 250), d.y.reshape(-1, 250)),
        fits=20,
    ),
    *(
        Job(title, 250, call)
        for title, call in {
            "kernel_regression, under jit": lambda d: jitted(d.w, d.y),
            "kernel_regression, jit of grad": lambda d: slope(SD, d.w, d.y),
            "kernel_regression, one sd a row": lambda d: curve(d.w_per_row, d.y, d.sds),
            "kernel_regression, 100 bandwidths under vmap": lambda d: bandwidths(
                d.w, d.y, np.linspace(0.3, 1, 100)
            ),
        }.items()
    ),
    Job(
        "minimum_contrast_regression",
        1000,
        lambda d: jd.minimum_contrast_regression(d.w, d.y, NOISE).predict(X),
    ),
    Job("berkson.density", 10**4, lambda d: jd.berkson.density(d.w, NOISE).pdf(X)),
    Job("berkson.regression", 10**4, lambda d: jd.berkson.regression(d.w, d.y, NOISE).predict(X)),
]
