"""Speed jobs for `density` and `regression`: float64 NumPy input to finished values."""

import functools
from typing import Any

import jax
import numpy as np
from scipy import special

import jdeconv as jd
from benchmarks.harness import SD, Data, Job, X, data

NOISE = jd.noise.Normal(sd=SD)


def default(d: Data) -> Any:
    return jd.density(d.w, NOISE).pdf(X)


def per_row(d: Data) -> Any:
    return jd.density(d.w_per_row, jd.noise.Normal(sd=d.sds)).pdf(X)


def shrunken(d: Data) -> Any:
    return jd.density(d.w, NOISE).posterior(d.w, NOISE).mean()


@functools.cache
def successes(n: int) -> tuple[Any, Any]:
    """Those of `time_peers.R`, in 5 to 60 trials."""
    rng = np.random.default_rng(2027)
    x, trials = rng.choice([-2.5, 2.5], n) + rng.normal(size=n), rng.integers(5, 61, n)
    return rng.binomial(trials, special.expit(x / 3)), trials


def binomial(d: Data) -> Any:
    w, trials = successes(len(d.w))
    return jd.density(w, jd.noise.Binomial(trials)).pdf(X / 16 + 0.5)


@functools.cache
def estimates(n: int, covariates: int) -> tuple[Any, Any, Any]:
    """Those of the ashr job, half of them null. Of any covariates, three matter."""
    rng = np.random.default_rng(2027)
    z, x = rng.normal(size=(n, covariates)), rng.choice([-2.5, 2.5], n) + rng.normal(size=n)
    shift, log_scale, log_odds = z.T[:3] if covariates else (0, 0, 0)
    x = (shift + np.exp(log_scale / 4) * x) * (rng.random(n) > special.expit(log_odds))
    sds = SD * rng.uniform(0.5, 1.5, n) / np.sqrt(13 / 12)
    return x + sds * rng.normal(size=n), sds, z if covariates else None


def discovery(d: Data, covariates: int = 0) -> Any:
    w, sds, table = estimates(len(d.w), covariates)
    noise = jd.noise.Normal(sd=sds)
    fit = jd.density(w, noise, point_mass=0, covariates=table)
    posterior = fit.posterior(w, noise, covariates=table)
    return posterior.mean(), posterior.false_sign_rate()


@functools.cache
def fit_of(n: int) -> Any:
    return jd.density(data(n).w, NOISE)


def medians(d: Data) -> Any:
    return fit_of(len(d.w)).draws(jax.random.key(0), 1000).quantile(0.5)


def curve(d: Data) -> Any:
    return jd.regression(d.w, d.y, NOISE).predict(X)


def share_interval(d: Data) -> Any:
    return jd.interval(lambda w: jd.density(w, NOISE).sf(3.0), d.w).low


jitted = jax.jit(lambda w: jd.density(w, NOISE).pdf(X))
samples = jax.jit(jax.vmap(jitted))
slope = jax.jit(jax.grad(lambda sd, w: jd.density(w, jd.noise.Normal(sd=sd)).cdf(1.0)))

JOBS = [
    Job("interval for a share from density", 1000, share_interval, "deconvolve_plugin", 0.2),
    Job("density", 1000, default, "deconvolve_plugin", 100),
    Job("density", 10**6, default, "deconvolveR", 2),
    Job("density, binomial", 10**5, binomial, "deconvolveR_binomial", 200),
    Job("density, binomial", 10**6, binomial),
    Job("point mass, means and false sign rates", 10**4, discovery, "ashr", 15),
    Job("point mass, means and false sign rates", 10**5, discovery, "ashr", 100),
    Job("point mass, means and false sign rates", 10**6, discovery, "ashr", 1, peer_n=10**4),
    Job("point mass, the same with five covariates", 10**5, lambda d: discovery(d, 5), "ashr", 1),
    Job("regression", 250, curve, "deconvolve_simex", 1000),
    Job("regression", 10**6, curve),
    Job("density, one sd a row", 5000, per_row),
    Job("density and posterior means", 10**5, shrunken),
    Job("density, under jit", 1000, lambda d: jitted(d.w)),
    Job("1,000 draws and their medians", 1000, medians),
    Job(
        "density, each of 10,000 under jit and vmap",
        250,
        lambda d: samples(d.w.reshape(10_000, -1)),
        "deconvolveR",
        2,
        fits=10_000,
    ),
    Job("density, jit of grad", 1000, lambda d: slope(SD, d.w)),
]
