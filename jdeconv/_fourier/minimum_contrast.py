"""The minimum contrast density estimator (Comte, Rozenholc and Taupin 2006).

    f̃(x) = Σ_{|k| ≤ k₀} â_k √ℓ L(ℓ(x − centre) − k),    L(x) = sin(πx) / (πx),    cutoff = πℓ

Delaigle and Hall showed that √ℓ â_k is the sinc kernel estimate with h = 1 / cutoff, at
centre + k / ℓ. So the full series is that estimate, and is computed as one.
"""

import math
import operator
from typing import Any

import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.pytree import Pytree, static
from jdeconv._fits.positive_part import above
from jdeconv._fourier.inversion import in_the_detail_needed
from jdeconv._fourier.kde import chosen_bandwidth, linear_estimate
from jdeconv._fourier.sinc_series import ContrastDensity, TruncatedContrastDensity, sum_of
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.kernels import Sinc
from jdeconv._laws.noise import Noise
from jdeconv._summary.plan import data_of, fit
from jdeconv._summary.summary import Summary

MOST_TERMS = 4095


def minimum_contrast(
    w: Any,
    noise: Noise | None = None,
    *,
    cutoff: Any = "penalized",
    k0: int | None = None,
    weights: Any = None,
    cells: int | None = None,
) -> ContrastDensity:
    """Estimate the density of X from W = X + U in a basis of sinc functions.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        cutoff: The highest frequency kept, or "penalized" to minimise `jd.criteria.penalized`.
        k0: Keep only the terms from −k0 to k0. By default there is no limit.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: As for `jd.kde`.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=500)
    >>> jd.minimum_contrast(w, jd.noise.Laplace(sd=0.3), cutoff=2.5, k0=7).coefficients.shape
    (15,)
    """
    data = data_of(w, noise, weights)
    if k0 is not None and not 0 <= operator.index(k0) <= MOST_TERMS:
        raise ValueError(f"k0 must be between 0 and the limit of {MOST_TERMS}, but got {k0}.")
    cutoff = smoothing_option(cutoff, "cutoff", ["penalized"], data.dtype)
    return fit(_minimum_contrast, data, cutoff, _Terms(k0), cells=cells, kernel=Sinc())


class _Terms(Pytree):
    k0: int | None = static()


def _minimum_contrast(summary: Summary, cutoff: Any, terms: _Terms) -> ContrastDensity:
    if isinstance(cutoff, Selector):
        cutoff = chosen_bandwidth(summary, Sinc(), cutoff)
    return _series(summary, cutoff, terms.k0)


@compiled("k0")
def _series(summary: Summary, cutoff: Any, k0: int | None) -> ContrastDensity:
    """For a cutoff, or for a chosen bandwidth with its check."""
    chosen, spectrum = isinstance(cutoff, tuple), Spectrum.of(summary)
    h, check = cutoff if chosen else (1 / cutoff, summary.check.require_positive(cutoff))
    check = spectrum.checked(check, Sinc(), h / spectrum.step)
    axis, shares = spectrum.grid.axis, summary.comb.sum(1) / summary.comb.sum()
    centre = axis.from_unfolded(jnp.sum(shares * axis.unfold(summary.grid.z)))

    def density(spectrum: Spectrum) -> ContrastDensity:
        raw = linear_estimate(spectrum, Sinc(), h / spectrum.step)
        return ContrastDensity.nearest_to(raw, axis, check, cutoff=1 / h, centre=centre)

    if k0 is None:
        return in_the_detail_needed(density, spectrum, spectrum.step / h)

    full = density(spectrum)
    terms = full.coefficients_up_to(k0)

    def series(z: Array) -> Array:
        distance = (axis.unfold(z) * axis.step - (centre - axis.offset - axis.home)) / (math.pi * h)
        return sum_of(jnp.sinc, terms, distance) * axis.step / jnp.sqrt(math.pi * h)

    spline = full.spline.refitted(series)
    # Too few terms can leave less than mass 1, which no lowering of the curve can mend.
    mass = above(spline.polynomials(), jnp.zeros_like(h)).mass().sum() * spline.width
    spline = spline.replace(coefficients=spline.coefficients / jnp.minimum(mass, 1))
    fields = {"cutoff": 1 / h, "centre": centre, "terms": terms}
    return TruncatedContrastDensity.nearest_to(
        full.tails.replace(spline=spline), axis, check, **fields
    )
