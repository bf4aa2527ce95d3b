"""The standard deviations of X, W and the error, from which bandwidth selectors start."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul, smoothstep, squared
from jdeconv._base.roots import falling_root
from jdeconv._base.status import Result, Status
from jdeconv._laws.noise import Noise
from jdeconv._summary.islands import trust_by_size
from jdeconv._summary.summary import Summary

# The bulk's scale is measured through a blur of this fraction of itself.
_BLUR = 1 / 6


class StandardDeviations(Result):
    """Standard deviations in cells. It fails if the error accounts for all the variance of W."""

    x: Array
    w: Array
    noise: Array


def standard_deviations(summary: Summary) -> StandardDeviations:
    """sd(X) from var(W) − var(U), unless that is far above the scale of the bulk.

    An outlier or a second, distant cluster inflates the variance without making the density any
    smoother. Between 3 and 6 times the bulk's scale, the result moves smoothly over to the latter.
    """
    step, blur = summary.grid.axis.step, summary.grid.resolution.order / 12
    sd = summary.noise.sd / step
    z = jnp.clip(summary.grid.axis.unfold(summary.grid.z), -1e8, 1e8)

    shares, trust = summary.comb.sum(0), jnp.ones_like(sd)
    if len(sd) > 1:
        centre = z[jnp.argmax((summary.comb / (1 + sd)).sum(1))]
        first, second = ((summary.comb * (z[:, None] - centre) ** p).sum(0) for p in (1, 2))
        trust = trust_by_size(shares, first, second, sd)
    total = (shares * trust).sum()
    comb = (summary.comb * trust).sum(1) / total
    size = total**2 / (summary.squares * trust**2).sum()

    def variance_of(z: Array) -> Array:
        return ((comb * (z - (comb * z).sum()) ** 2).sum() - blur) * size / (size - 1)

    variance = variance_of(z)
    noise_variance = jax.nn.relu((shares * trust * sd**2).sum() / total)
    check = summary.check.require(size > 1.001, Status.TOO_FEW_ROWS, size, 2)
    sd_w, sd_noise = jnp.sqrt(variance), jax.lax.stop_gradient(jnp.sqrt(noise_variance))

    # W cannot be sharper than its error. If it seems so, the cause is ties, which say nothing.
    finest = 0.6 * summary.grid.resolution.refine
    floor, error = jnp.maximum(0.8 * _BLUR * sd_noise, finest), summary.noise.replace(sd=sd_noise)
    bulk, found = _bulk_scale(comb, blur, size, sd_w, floor, jax.lax.stop_gradient(error))
    resolved = found | (0.8 * _BLUR * sd_noise >= finest)
    check = check.require(resolved, Status.GRID_TOO_COARSE, jnp.inf)
    # Among a few rows the bulk may not show. With its gaps shortened, the grid still bounds it.
    folded = jnp.sqrt(variance_of(summary.grid.z)) if summary.grid.axis.cuts.size else sd_w
    bulk = jnp.where(found & (bulk < folded), bulk, folded)
    inflated = smoothstep(jnp.log2(sd_w / (3 * bulk)))

    def blend(plain: Array, robust: Array) -> Array:
        return jnp.exp((1 - inflated) * jnp.log(plain) + inflated * jnp.log(robust))

    explained = variance > noise_variance
    plain = jnp.where(explained, variance - noise_variance, variance / 4)
    robust = jnp.maximum(bulk**2 - noise_variance, bulk**2 / 4)
    figures = noise_variance * step**2, variance * step**2
    check = check.require(explained, Status.NOISE_TOO_LARGE, *figures)
    return StandardDeviations(check, jnp.sqrt(blend(plain, robust)), blend(sd_w, bulk), sd_noise)


def for_a_density(summary: Summary) -> StandardDeviations:
    """The same, which also fail if X plainly depends on its error's size.

    Weighting the levels by |φ| or by |φ|² then gives two different characteristic functions of X.
    """
    sds = standard_deviations(summary)
    if len(summary.noise.sd) == 1:
        return sds
    fixed, t = jax.lax.stop_gradient((summary, jnp.array([[1], [2]], summary.dtype) / sds.w))
    axis, total = fixed.grid.axis, fixed.comb.sum()
    waves = jnp.exp(1j * t * jnp.clip(axis.unfold(fixed.grid.z), -1e8, 1e8))
    cf, shares = jnp.abs(fixed.noise.cf(t / axis.step)), fixed.comb.sum(0) / total
    contrast = cf / matmul(cf**2, shares)[:, None] - 1 / matmul(cf, shares)[:, None]
    gap = jnp.abs(jnp.sum(matmul(waves, fixed.comb / total) * contrast, 1))
    error = jnp.sqrt(matmul(contrast**2, fixed.squares)) / total
    return sds.replace(
        check=sds.check.require(~jnp.any(gap > 0.05 + 3 * error), Status.SD_FOLLOWS_X)
    )


def _bulk_scale(
    comb: Array, comb_blur: float, rows: Array, sd: Array, finest: Array, error: Noise
) -> tuple[Array, Array]:
    """The sd of the normal density with the same ∫ f² as W, and whether the comb resolves it."""
    size = len(comb)
    power = squared(jnp.fft.rfft(comb, 2 * size)[1 : size // 2 + 1])
    t = jnp.arange(1, size // 2 + 1, dtype=comb.dtype) * (math.pi / size)
    # Without each row's pairing with itself, a few rows do not look like a few clusters.
    own = jnp.exp(-comb_blur * t**2)
    power = (rows * power - own) / (rows - 1)
    # Power that could not have come through the error shows rounding, and so do all later peaks.
    rounded = jnp.any(power > own * (2 * squared(error.cf(t)) + 0.3 + 12 / rows))
    peak = power > 0.1 * own
    power = jnp.where(rounded & peak & (jnp.arange(len(t)) > jnp.argmin(peak)), 0, power)

    def residual(log_blur: Array) -> Array:
        damping = jnp.exp(jnp.minimum(comb_blur - jnp.exp(2 * log_blur), 0) * t**2)
        roughness = jnp.maximum((0.5 + jnp.sum(power * damping)) / size, 0.05 / sd)
        return -jnp.log(2 * math.sqrt(math.pi) * roughness / _BLUR) - log_blur

    start = jnp.log(_BLUR * jnp.minimum(sd, size / 2))
    log_blur, found = falling_root(residual, start, jnp.log(finest))
    return jnp.exp(log_blur) * math.sqrt(_BLUR**-2 - 1), found
