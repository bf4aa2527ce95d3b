"""Minimum contrast regression (Comte and Taupin 2007).

    ĝ = ℓ̃ / f̃,    ℓ = g f

Both are minimum contrast estimates in the sinc basis: f̃ from the rows, and ℓ̃ from the rows times
their centred y. Each has its own cutoff, from the same penalised contrast.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.status import Check
from jdeconv._fourier.bandwidths import Penalized
from jdeconv._fourier.kde import linear_estimate
from jdeconv._fourier.regression.local_polynomial import Smoother
from jdeconv._fourier.regression.ratio import MomentCurve
from jdeconv._fourier.regression.response import (
    centred_response,
    minimum_or_widest,
    paired_sample,
    response_variance,
)
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.kernels import Sinc
from jdeconv._laws.noise import Noise
from jdeconv._rows.rows import Rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary


class ContrastCurve(MomentCurve):
    """What `minimum_contrast_regression` returns: a curve, with the cutoffs of ℓ̃ and of f̃."""

    cutoff: Array
    density_cutoff: Array


def minimum_contrast_regression(
    w: Any,
    y: Any,
    noise: Noise,
    *,
    cutoff: Any = "penalized",
    ridge: Any = "auto",
    weights: Any = None,
    cells: int | None = None,
) -> ContrastCurve:
    """Estimate E(Y | X = x) from Y and W = X + U, as a ratio of two sinc series.

    `cutoff` is the highest frequency kept in both, or "penalized" to choose one for each. The
    other arguments are those of `jd.kernel_regression`.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=4000)
    >>> w = x + rng.laplace(scale=0.3, size=4000)
    >>> fit = jd.minimum_contrast_regression(w, 2 * x, jd.noise.Laplace(sd=0.3 * 2**0.5))
    >>> print(f"{fit.predict(1.0):.0f}")
    2
    """
    sample = paired_sample(w, y, noise, weights)
    cutoff = smoothing_option(cutoff, "cutoff", ("penalized",), sample.dtype)
    ridge = smoothing_option(ridge, "ridge", ("auto",), sample.dtype)
    return fit(_regression, sample, sample, cutoff, ridge, cells=cells, kernel=Sinc())


def _regression(summary: Summary, sample: Rows, cutoff: Any, ridge: Any) -> ContrastCurve:
    if isinstance(cutoff, Selector):
        cutoff = _chosen_cutoffs(summary, sample)
    return _ratio(summary, sample, cutoff, ridge)


def _pair(summary: Summary, response: Array) -> Spectrum:
    return jax.vmap(lambda comb: Spectrum.of(summary, comb))(jnp.stack([summary.comb, response]))


@compiled()
def _chosen_cutoffs(summary: Summary, sample: Rows) -> tuple[Array, Check]:
    # Scaled to variance 1, y gives a spectrum as noisy as the rows', so one penalty serves.
    criterion, variance = Penalized.of(summary, Sinc()), response_variance(sample)
    scaled = centred_response(summary)[1] * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
    tuned = jax.lax.map(lambda one: minimum_or_widest(criterion.on(one)), _pair(summary, scaled))
    return 1 / tuned.bandwidth, tuned.check.first()


@compiled()
def _ratio(
    summary: Summary, sample: Rows, cutoff: Array | tuple[Array, Check], ridge: Array | Selector
) -> ContrastCurve:
    (mean, centred), kernel, rows = centred_response(summary), Sinc(), Spectrum.of(summary)
    if isinstance(cutoff, tuple):
        cutoffs, check = cutoff
    else:
        cutoffs, check = jnp.stack([cutoff, cutoff]), summary.check.require_positive(cutoff)
    h = 1 / (cutoffs * rows.step)
    moments = jax.vmap(linear_estimate, (0, None, 0))(_pair(summary, centred), kernel, h)
    check = rows.checked(rows.checked(check, kernel, h.min()), kernel, h.max())
    fields = {"cutoff": cutoffs[1], "density_cutoff": cutoffs[0]}
    smoother = Smoother(kernel, 0)
    return ContrastCurve.of(check, sample, rows, smoother, h.min(), moments, mean, ridge, **fields)
