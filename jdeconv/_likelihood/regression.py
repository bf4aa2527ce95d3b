"""The likelihood estimator of a curve g(x) = E(Y | X = x).

    p(y | w) = ∫ p(y | g(x), s(x)) p(x | w) dx

p(x | w) is the posterior under `density`, and g is a spline under the same kind of penalty. Y is
Bernoulli if it takes two values. Otherwise its noise has a smooth scale s, a skew and tails.
Where the data reject that model, the fit gives way to one that uses only E(Y | W) = E(g(X) | W).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.isolation import evaluated
from jdeconv._base.linalg import orthonormal
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Result, Status
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points
from jdeconv._laws.noise import Noise
from jdeconv._likelihood import means
from jdeconv._likelihood.bins import Bins
from jdeconv._likelihood.counts import Counts
from jdeconv._likelihood.cubics import Cubics, between
from jdeconv._likelihood.density import DETAIL, binned, fitted
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.outcome import Outcome, chance, design_of, penalty_on
from jdeconv._likelihood.refinement import FEWEST_ROWS, checked_mesh, judged, refined
from jdeconv._likelihood.responses import Responses
from jdeconv._likelihood.rounding import unrounded
from jdeconv._likelihood.smoothing import Penalty, basis, smooth
from jdeconv._rows.rows import Rows, given_y, make_rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary

_STAGES = 6


class LikelihoodCurve(Curve):
    """What `regression` returns. It stays in the range of y, and is level beyond the data."""

    #: The estimate for X, on which the curve rests.
    density: LikelihoodDensity
    #: The curve on the density's axis, less `y_offset`.
    cubics: Cubics
    y_range: Array
    y_offset: Array

    @property
    def dtype(self) -> np.dtype:
        return self.density.dtype

    @evaluated
    def _predict(self, x: Points) -> Array:
        z, edges = self.density.axis.locate(x)[0], self.cubics.edges
        curve = self.cubics(between(z, edges[0], edges[-1]))
        return between(curve, *self.y_range) + self.y_offset


def regression(
    w: Any,
    y: Any,
    noise: Noise,
    *,
    weights: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
) -> LikelihoodCurve:
    """Estimate E(Y | X = x) from Y and W = X + U, as accurately as this package can.

    The smoothing is chosen from the data. A Y that takes only two values is fitted on the logit
    scale, so the curve stays between them. After a few passes over the rows, no cost depends on
    their number.

    Args:
        w: The measurements of X.
        y: The responses.
        noise: The law of U, which must be independent of X and Y.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: The size of the summary's grid under `jit` or `vmap`, as for `density`.
        mesh: 128 or 512, for a spline of 32 or 128 pieces. A plain call takes what the data need.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> w, y = x + rng.normal(scale=0.5, size=5000), np.sin(2 * x) + rng.normal(0, 0.3, 5000)
    >>> print(f"{jd.regression(w, y, jd.noise.Normal(sd=0.5)).predict(np.pi / 4):.1f}")
    1.0
    """
    sample = unrounded(make_rows(w, noise, weights, given_y(y)))
    estimate = functools.partial(_regression, checked_mesh(mesh))
    return fit(estimate, sample, sample, cells=cells, detail=DETAIL)


def _regression(mesh: int | None, summary: Summary, sample: Rows) -> LikelihoodCurve:
    def attempt(cells: int) -> tuple[Result, Any]:
        fine, bins, check = binned(summary, (None, None), cells)
        if check.ends_the_call:
            return Result(check), False
        density, _ = fitted(fine, bins, check, (None, None))
        return _fitted(density, fine, bins, *_tabulated(summary, sample, fine), sample.y_offset)

    return refined(attempt, mesh, not summary.grid.resolution.is_finest)


@compiled()
def _tabulated(summary: Summary, sample: Rows, fine: Mesh) -> tuple[Responses, Array]:
    return Responses.of(summary, sample, fine.halved()), means.fine_sums(summary, fine)


@compiled()
def _fitted(
    density: LikelihoodDensity,
    fine: Mesh,
    bins: Bins,
    responses: Responses,
    sums: Array,
    y_offset: Array,
) -> tuple[LikelihoodCurve, Array]:
    """The estimate from tabulated rows, and whether a finer mesh might do better."""
    mesh, heights = fine.halved(), jnp.exp(density.pieces.log(fine.nodes))
    g, sound, stiff = _curve(mesh, responses, heights[::2] * mesh.widths)
    cubics = Cubics.through(mesh.nodes, responses.mean + responses.sd * g)

    joint = bins.kernel.sum(0) * heights * fine.widths
    fitted_means = matmul(joint, cubics(fine.nodes)) / (joint.sum(1) + 1e-6)
    check = density.check.require(sound, Status.NOT_CONVERGED)
    check, missed = judged(check, means.fine_residuals(responses, sums, fitted_means), joint)
    stiff = missed | (stiff & (responses.counts.sum() > FEWEST_ROWS))
    y_range = responses.mean + responses.sd * responses.ends
    return LikelihoodCurve(check, density, cubics, y_range, y_offset), stiff


def _curve(mesh: Mesh, responses: Responses, masses: Array) -> tuple[Array, Array, Array]:
    """g at the nodes in standard units, whether it converged, and whether it used most freedom."""
    joint = responses.kernel * masses + 1e-4 * responses.strays[:, None] * masses
    posteriors, counts = joint / joint.sum(1, keepdims=True), responses.counts[:, None]

    design, penalty = design_of(mesh), penalty_on(mesh, masses, responses.binary)
    law = Outcome(responses.levels, responses.binary, responses.poles)
    table = Counts(responses.table, counts * posteriors, 1e-6 * (counts + 1e-3), law)
    expected = matmul(posteriors, design[0])
    found = smooth(table, design, penalty, _start(responses, expected, penalty), _STAGES)
    predictors = matmul(design, found.coefficients)

    spline = basis(len(masses), 2, masses.dtype)
    size = spline.shape[1]
    data = means.standardised(responses, expected[:, :size])
    moments = means.moment_fit(data, penalty.rows[:, :size])
    plain = matmul(spline, moments)
    trust = means.fits_table(responses.table, table.expected(predictors), mesh.bins)
    trust *= means.fits_means(data, found.coefficients[:size], moments) * means.is_smooth(responses)
    doubt = (1 - trust) * (1 - responses.binary)
    g = jnp.where(doubt < 1, predictors[0], 0)
    low, high = responses.ends
    g = jnp.where(responses.binary > 0, low + (high - low) * chance(g), g + doubt * (plain - g))
    sound = ((found.converged > 0) | (doubt >= 1)) & jnp.isfinite(g).all()
    return g, sound, found.freedom > 0.65 * design.shape[-1]


def _start(responses: Responses, expected: Array, penalty: Penalty) -> Array:
    """A rough penalised regression of Y on the posterior mean of the basis."""
    responses, expected, penalty = jax.lax.stop_gradient((responses, expected, penalty))
    counts, rows = responses.counts, jnp.concatenate([expected, penalty.rows])
    # The cap on a bin's weight keeps this system within the reach of float32.
    roots = jnp.concatenate([counts / (0.4 + counts / 300), jnp.ones_like(penalty.centre)]) ** 0.5
    average = matmul(responses.table, responses.levels) / (counts + 1e-6)
    q, frame = orthonormal(roots[:, None] * rows)
    return matmul(frame, matmul(roots * jnp.concatenate([average, penalty.centre]), q))
