"""The pilot estimates and rules of thumb from which bandwidth criteria start."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import gauss_legendre, matmul, squared
from jdeconv._base.roots import Scalar, falling_root, with_slope
from jdeconv._base.status import Check
from jdeconv._fourier.spectrum import Spectrum, resolves
from jdeconv._fourier.standard_deviations import StandardDeviations
from jdeconv._laws.kernels import BandLimited, Kernel

# The most variance that deconvolution may add, over ∫ f² of a normal law with the spread of W.
_MOST_ADDED = 0.25


def integrated_variance(
    spectrum: Spectrum, kernel: Kernel, h: Array, factor: Scalar = jnp.ones_like
) -> Array:
    """∫ φ_K² V, the integrated variance, with any further `factor(ht)`."""
    u, weights = gauss_legendre(24 if spectrum.dtype.itemsize == 4 else 64, spectrum.dtype)
    band = spectrum.band(kernel, h)
    ht = jax.lax.stop_gradient(h * band) * u
    terms = factor(ht) * kernel.profile(ht) ** 2 * spectrum.variance(ht / h)
    return matmul(terms, weights) * band / math.pi


def raised_above_noise(
    spectrum: Spectrum,
    kernel: Kernel,
    sds: StandardDeviations,
    low: Array,
    balance: Callable[[Array, Array], Array] | None = None,
) -> Array:
    """`low`, raised until the estimate is no longer mostly noise.

    Where the error is large, noise in a pilot can pass for roughness and ask for more noise. It is
    also raised until any `balance(log h, the variance's slope in log h)` has fallen to 0.
    """
    allowed = _MOST_ADDED / (2 * math.sqrt(math.pi) * sds.w)
    sampling = _energy(kernel, spectrum.dtype) / spectrum.effective_size

    def excess(u: Array) -> Array:
        variance, slope = with_slope(lambda u: integrated_variance(spectrum, kernel, jnp.exp(u)), u)
        noisy = jnp.log(variance / (allowed + sampling * jnp.exp(-u)))
        return jnp.maximum(noisy, balance(u, slope)) if balance else noisy

    low = jnp.maximum(jax.lax.stop_gradient(low), spectrum.smallest_bandwidth(kernel))
    start = jnp.log(kernel.support * sds.noise / 4 + 1e-3)
    return jnp.exp(falling_root(excess, start, jnp.log(low))[0])


def _energy(kernel: Kernel, dtype: Any) -> Array:
    """∫ K²."""
    u, weights = gauss_legendre(32, dtype)
    return (weights * kernel.profile(kernel.support * u) ** 2).sum() * kernel.support / math.pi


def rounding_frequency(
    spectrum: Spectrum, sds: StandardDeviations, top: Array, points: int = 48
) -> Array:
    """The lowest frequency up to `top` at which rounding shows, or else ∞.

    The spectrum of rounded data returns to 1. That makes ψ exceed 1, which no characteristic
    function does. With little error it is no surprise in ψ, but is one so far beyond the bulk's.
    """
    spectrum, sd, top = jax.lax.stop_gradient((spectrum, sds.w, top))
    t = jnp.minimum(top, spectrum.grid.resolution.top) * np.linspace(0, 1, points, dtype=top.dtype)
    impossible = jnp.abs(spectrum.deconvolved(t)) > 1 + 5 * jnp.sqrt(spectrum.variance(t))
    high = jnp.maximum(0.8, 5 * jax.lax.rsqrt(spectrum.effective_size))
    returned = (jnp.abs(spectrum.observed(t).sum(-1)) > high) & (t * sd > 4)
    return jnp.min(jnp.where(impossible | returned, t, jnp.inf))


def above_rounding(spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Array:
    """The smallest bandwidth that smooths over the rounding of W, or 0."""
    width = math.sqrt(second_moment(kernel))
    top = 7 / (width * typical(spectrum, kernel, sds))
    return 2.5 / (width * rounding_frequency(spectrum, sds, top))


def two_stage(
    spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations, least: Array
) -> tuple[Check, Array, Array]:
    """The second pilot bandwidth, which is at `least` so wide, and log θ₂ as estimated with it."""
    floor = jnp.log(jnp.maximum(spectrum.smallest_bandwidth(kernel), jnp.maximum(least, 1e-3)))
    log_moment = math.log(second_moment(kernel))

    def stage(state: tuple[Array, Array], r: Array) -> tuple[tuple[Array, Array], Array]:
        start, log_next = state

        def derivative(s: Array) -> Array:
            """s^2r at s = ht, which is free of overflow as t^2r is not."""
            return s**4 * jnp.where(r == 3, s**2, 1)

        def balance(u: Array) -> Array:
            """log V_r(h) − log(h² μ₂ θ_(r+1))."""
            variance = integrated_variance(spectrum, kernel, jnp.exp(u), derivative)
            return jnp.log(variance) - (2 * r + 2) * u - log_moment - log_next

        u, _ = falling_root(balance, start, floor)
        h = jnp.exp(u)
        band = spectrum.band(kernel, h)
        t, weights = spectrum.rule(band)
        power = squared(kernel.profile(h * t) * spectrum.deconvolved(t))
        log_roughness = jnp.log(jnp.sum(weights * derivative(h * t) * power))
        return (u - 0.15, log_roughness - 2 * r * u), h

    start = jnp.log(1.2 * typical(spectrum, kernel, sds))
    orders = jnp.array([3, 2], spectrum.dtype)
    (_, log_roughness), found = jax.lax.scan(stage, (start, normal_roughness(4, sds.x)), orders)
    check = resolves(sds.check, spectrum.grid, kernel, spectrum.band(kernel, found.min()))
    return check, found[1], log_roughness


def normal_roughness(r: int, sd: Array) -> Array:
    """log θ_r of a normal law."""
    constant = math.factorial(2 * r) / (2 ** (2 * r + 1) * math.factorial(r) * math.sqrt(math.pi))
    return math.log(constant) - (2 * r + 1) * jnp.log(sd)


def error_free(spectrum: Spectrum, kernel: Kernel, log_roughness: Array) -> Array:
    """The plug-in bandwidth if there were no error. Any error raises it."""
    ratio = _energy(kernel, spectrum.dtype) / (spectrum.effective_size * second_moment(kernel) ** 2)
    return jnp.exp((jnp.log(ratio) - log_roughness) / 5)


def typical(spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Array:
    """A bandwidth of the right order, around which to search."""
    stand_in = kernel if kernel.second_moment else BandLimited()
    h = error_free(spectrum, stand_in, normal_roughness(2, sds.w))
    return jax.lax.stop_gradient(h + kernel.support * sds.noise / 8)


def second_moment(kernel: Kernel) -> float:
    if kernel.second_moment is None:
        raise ValueError(
            f"{kernel} has no second moment, which this selector needs. "
            "Use bandwidth='penalized' or 'cv'."
        )
    return kernel.second_moment
