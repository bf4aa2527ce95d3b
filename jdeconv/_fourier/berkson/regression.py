"""Regression on X = W + U, where E(Y | W = w) = E g(w + U) (Delaigle, Hall and Qiu 2006).

Write g as a line plus a Fourier series. The error multiplies each wave exp(itx) by φ_U(t), so

    E(Y | W) = a + b (W + E U) + Re Σ c_k exp(it_k W) φ_U(t_k).

Least squares for this smooths Y on W and deconvolves the result in one step, and never divides by
φ_U. The penalty Σ (h t_k)⁶ |c_k|² makes g a smoothing spline of bandwidth h.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.isolation import evaluated
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Status
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points
from jdeconv._fourier.berkson.span import Span
from jdeconv._fourier.condensed import condensed
from jdeconv._fourier.regression.response import (
    extremes,
    minimum_or_widest,
    paired_sample,
    response_range,
)
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.standard_deviations import standard_deviations
from jdeconv._laws.noise import Noise
from jdeconv._optim.criterion import Criterion
from jdeconv._rows.rows import Chunk, Rows, column_y
from jdeconv._summary.axis import Axis
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary

MOST_WAVES = 256


class Series(Criterion):
    """The normal equations. As a criterion: −2/n times the log marginal likelihood of h."""

    #: Weighted moments of the centred basis and y, with y last.
    moments: Array
    #: The frequency of each basis function in the data's units, which is 0 for the line.
    t: Array
    size: Array

    points: ClassVar[int] = 12
    costly: ClassVar[bool] = True
    constrained: ClassVar[bool] = True

    def value(self, h: Array) -> Array:
        root, _, along = self._whitened(h)
        total = self.moments[-1, -1]
        # The floor is for a y with no noise, whose residual would be rounding error.
        residual = (total - jnp.sum(along**2)) / jnp.where(total > 0, total, 1) + 1e-4
        return jnp.log(residual) - 2 * jnp.log(jnp.diag(root)).sum() / self.size

    def coefficients(self, h: Array) -> Array:
        """The penalised least squares solution."""
        root, scale, along = self._whitened(h)
        return scale * matmul(along, root)

    def _whitened(self, h: Array) -> tuple[Array, Array, Array]:
        """The equations' inverse root, the prior sds that scale them, and their whitened side."""
        # Slow waves are alike over the data. A slight penalty on them too keeps float32 accurate.
        least = (0.03 / self.size + 2e-5) ** (1 / 3)
        scale, identity = (least + (h * self.t) ** 2) ** -1.5, jnp.eye(len(self.t), dtype=h.dtype)
        root = whitening(scale[:, None] * self.moments[:-1, :-1] * scale + identity)
        return root, scale, matmul(root, scale * self.moments[-1, :-1])


class BerksonCurve(Curve):
    """What `berkson.regression` returns: a curve, with `bandwidth`."""

    axis: Axis
    span: Span
    intercept: Array
    coefficients: Array
    y_range: Array
    y_offset: Array
    bandwidth: Array

    @property
    def dtype(self) -> np.dtype:
        return self.intercept.dtype

    @evaluated
    def _predict(self, x: Points) -> Array:
        z, waves = jnp.clip(self.axis.locate(x)[0], *self.span.ends), len(self.coefficients) // 2
        curve = matmul(_basis(self.span, z, self.span.squeezed(z), waves), self.coefficients)
        return jnp.clip(self.intercept + curve, *self.y_range) + self.y_offset


def regression(
    w: Any,
    y: Any,
    noise: Noise,
    *,
    bandwidth: Any = "likelihood",
    weights: Any = None,
    cells: int = 256,
) -> BerksonCurve:
    """Estimate E(Y | X = x) from Y and W, where X = W + U.

    Args:
        w: The recorded values.
        y: The responses.
        noise: The law of U.
        bandwidth: A number, or "likelihood" to maximise the marginal likelihood of y.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: The series has 4 √cells waves, up to a limit of 256. A plain call adds more when the
            curve needs them.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.uniform(-3, 3, 4000)
    >>> y = np.cos(w + rng.normal(scale=0.7, size=4000))
    >>> print(f"{jd.berkson.regression(w, y, jd.noise.Normal(sd=0.7)).predict(0.0):.1f}")
    1.0
    """
    sample = paired_sample(w, y, noise, weights)
    bandwidth = smoothing_option(bandwidth, "bandwidth", ("likelihood",), sample.dtype, sample.unit)
    return fit(_regression, sample, sample, bandwidth, cells=cells)


@compiled()
def _regression(summary: Summary, sample: Rows, bandwidth: Array | Selector) -> BerksonCurve:
    axis, bulk = summary.grid.axis, standard_deviations(summary)
    cells = summary.grid.resolution.cells
    waves, rows = min(4 * math.isqrt(cells), MOST_WAVES), summary.counted(sample)
    v, sd = rows.weights / rows.weights.sum(), rows.noise.sd / axis.step
    z = jnp.where(rows.present, axis.place(rows.unbiased) + 2 * rows.noise.mean / axis.step, 0)
    span = Span.over(summary, extremes(z, rows.present), v, sd, bulk.w)
    t = _frequencies(waves, z.dtype) / (span.reach * axis.step)

    def visit(rows: Chunk) -> tuple[Array, Array]:
        z, slope = span.stretched(rows.w)
        noise = rows.noise.replace(sd=(rows.noise.sd / slope)[:, None])
        cf = noise.cf(t) if noise.symmetric else noise.cf(t) * jnp.exp(-1j * t * noise.mean)
        columns = jnp.column_stack([_basis(span, z, rows.w, waves, cf), column_y(rows)])
        return matmul(rows.weights, columns), matmul(columns.T * rows.weights, columns)

    u, nodes = span.squeezed(z), 32 * waves
    placed = sample.replace(w=u, noise=rows.noise, weights=v, y=rows.y)
    if not sample.per_row and len(z) > 2 * nodes:
        u, y, weights = condensed(u, column_y(rows), v, 1.0, nodes)
        placed = placed.replace(w=u, weights=weights, y=y, count=len(u), devices=1)
    means, products = placed.fold(visit, chunk=1024)
    bounds = 0.5 / t[-1], 2 / t[0]
    every = jnp.concatenate([jnp.zeros_like(t[:1]), t, t])
    series = Series(
        summary.check, bounds, products - jnp.outer(means, means), every, 1 / jnp.sum(v**2)
    )

    check = summary.check
    if isinstance(bandwidth, Selector):
        tuned = minimum_or_widest(series)
        bandwidth, check = tuned.bandwidth, tuned.check
    check = check.require_positive(bandwidth)
    # The fastest wave must be one that the error all but removes, or else be finer than both the
    # bandwidth and the bulk of W.
    passed, seen = products[waves, waves] + products[-2, -2], bulk.status != Status.GRID_TOO_COARSE
    # With every wave in use and the gaps shortened, a bulk that still seems finer is only ties.
    finest = waves == MOST_WAVES and axis.cuts.size > 0
    fine = (bandwidth * t[-1] > 1.5) & (finest | (seen & (bulk.w * axis.step * t[-1] > 8)))
    more = jnp.where(seen & (waves < MOST_WAVES), 3 * cells, jnp.inf)
    check = check.require(fine | (passed < 1e-3), Status.GRID_TOO_COARSE, more)
    coefficients = series.coefficients(bandwidth)
    check = check.require(jnp.isfinite(coefficients).all(), Status.NOT_CONVERGED)
    intercept = means[-1] - matmul(means[:-1], coefficients)
    rest = response_range(sample), sample.y_offset, check.mask(bandwidth)
    return BerksonCurve(check, axis, span, intercept, coefficients, *rest)


def _frequencies(waves: int, dtype: Any) -> np.ndarray:
    """Their period is 3, so that the two ends of [−1, 1] are not neighbours."""
    return (2 * math.pi / 3 * np.arange(1, waves + 1)).astype(dtype)


def _basis(span: Span, z: Array, u: Array, waves: int, cf: Any = 1) -> Array:
    """The line at z, and the waves at its u, each averaged over an error with transform `cf`."""
    wave = jnp.exp(1j * u[..., None] * _frequencies(waves, u.dtype)) * cf
    return jnp.concatenate([(z - span.middle)[..., None] / span.reach, wave.real, wave.imag], -1)
