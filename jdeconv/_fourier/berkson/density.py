"""The density of X = W + U (Delaigle 2007).

    f̂(x) = Σ v f_U(x − W) / Σ v

The error law is its own kernel, so f̂ is unbiased and needs no bandwidth. Only where an error is too
small to bridge the gaps between rows is its sd raised, to √(sd² + bandwidth²).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import smoothstep
from jdeconv._base.status import Check, Status
from jdeconv._fourier.berkson.mixture import BerksonDensity
from jdeconv._fourier.kde import chosen_bandwidth
from jdeconv._fourier.regression.response import weighted_rows
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.families import Normal
from jdeconv._laws.kernels import BandLimited
from jdeconv._laws.noise import Noise
from jdeconv._rows.rows import Rows, make_rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary


def density(
    w: Any, noise: Noise, *, bandwidth: Any = "auto", weights: Any = None, cells: int | None = None
) -> BerksonDensity:
    """Estimate the density of X = W + U. Its methods cost one term a row at each point.

    Args:
        w: The recorded values.
        noise: The law of U.
        bandwidth: Extra smoothing, as a standard deviation. "auto" adds none to a row whose error
            is over a quarter of the plug-in bandwidth of w, and all of that to a row with no error.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: As for `jd.kde`.

    >>> import jdeconv as jd
    >>> fit = jd.berkson.density([10, 10, 20, 20], jd.noise.Normal(sd=2.0))
    >>> print(f"{fit.cdf(10.0):.2f} {fit.var():.0f}")
    0.25 29
    """
    sample = make_rows(w, noise, weights)
    bandwidth = smoothing_option(bandwidth, "bandwidth", ("auto",), sample.dtype, sample.unit)
    # The bandwidth depends on W alone, so one level serves for all error sizes.
    rows = _without_errors(sample)
    return fit(_density, rows, sample, bandwidth, cells=cells)


@jax.jit
def _without_errors(sample: Rows) -> Rows:
    rows = sample.rows()
    weights = jnp.where(rows.noise.sd == jnp.inf, 0, rows.weights)
    return sample.replace(noise=Normal(sd=jnp.zeros((), sample.dtype)), weights=weights)


def _density(summary: Summary, sample: Rows, bandwidth: Any) -> BerksonDensity:
    if isinstance(bandwidth, Selector):
        bandwidth = chosen_bandwidth(summary, BandLimited(), Selector("plugin"))
    return _mixture(summary, sample, bandwidth)


@compiled()
def _mixture(
    summary: Summary, sample: Rows, bandwidth: Array | tuple[Array, Check]
) -> BerksonDensity:
    """With this extra smoothing, or with what is needed of a plug-in bandwidth that may fail."""
    rows = weighted_rows(sample)
    sd, present = jnp.broadcast_to(rows.noise.sd, rows.w.shape), rows.present
    invalid, least = jnp.sum(present & ~(sd >= 0)), jnp.min(jnp.where(present, sd, jnp.inf))
    check = sample.noise.checked(summary.check).require(invalid == 0, Status.BAD_NOISE, invalid)

    if isinstance(bandwidth, tuple):
        (h, pilot), spectrum = bandwidth, Spectrum.of(summary)
        pilot = spectrum.checked(pilot, BandLimited(), h / spectrum.step)
        # Ties defeat the selector, but errors that the grid can see will smooth them anyway.
        needed = least < summary.grid.axis.step * summary.grid.resolution.refine
        check = check.then(pilot.only_if(needed))
        h = math.sqrt(6) * jnp.where(pilot.ok, h, least)
        extra = jnp.where(pilot.ok, h * (1 - smoothstep(4 * sd / h)), 0)
    else:
        valid = (bandwidth >= 0) & (bandwidth < jnp.inf) & (bandwidth + least > 0)
        check = check.require(valid, Status.BAD_SMOOTHING, bandwidth)
        extra = jnp.broadcast_to(bandwidth, sd.shape)

    # Absent rows repeat the heaviest one, so that they disturb no range and make no NaN.
    pick = jnp.where(present, jnp.arange(len(sd)), jnp.argmax(rows.weights))
    w, sd, extra = rows.w[pick], sd[pick], extra[pick]
    widened = rows.noise.replace(sd=jnp.hypot(sd, extra))
    w += rows.noise.replace(sd=sd).mean - widened.mean
    components = sample.replace(w=w, noise=widened, weights=rows.weights)
    return BerksonDensity(check, components, check.mask(extra.max()))
