"""The likelihood estimator of a curve g(x) = E(Y | X = x).

    p(y | w) = ∫ p(y | g(x), s(x)) p(x | w) dx

p(x | w) is the posterior under `density`, and g is a spline under the same kind of penalty. Y is
Bernoulli if it takes two values. Otherwise its noise has a smooth scale s, a skew and tails.
What that model gets wrong shows in the residuals from E(g(X) | W), and is corrected from them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Status
from jdeconv._estimators.likelihood.counts import Counts
from jdeconv._estimators.likelihood.density import DETAIL, binned, fitted
from jdeconv._estimators.likelihood.mesh import Mesh
from jdeconv._estimators.likelihood.outcome import Outcome, chance, design_of, penalty_on
from jdeconv._estimators.likelihood.responses import Responses
from jdeconv._estimators.likelihood.smoothing import Penalty, smooth
from jdeconv._fits.cubics import Cubics, between
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points
from jdeconv._fits.likelihood_density import LikelihoodDensity
from jdeconv._laws.noise import Noise
from jdeconv._summary.fitting import fit
from jdeconv._summary.sample import Sample, make_sample
from jdeconv._summary.summary import Summary

_STAGES = 6


class LikelihoodCurve(Curve):
    """What `regression` returns. Beyond the data, the curve is constant."""

    #: The estimate for X, on which the curve rests.
    density: LikelihoodDensity
    #: The curve on the density's axis, less `y_offset`.
    cubics: Cubics
    y_offset: Array

    @property
    def dtype(self) -> np.dtype:
        return self.density.dtype

    @evaluated
    def _predict(self, x: Points) -> Array:
        z, edges = self.density.axis.locate(x)[0], self.cubics.edges
        return self.cubics(between(z, edges[0], edges[-1])) + self.y_offset


def regression(
    w: Any, y: Any, noise: Noise, *, weights: Any = None, cells: int | None = None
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

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> w, y = x + rng.normal(scale=0.5, size=5000), np.sin(2 * x) + rng.normal(0, 0.3, 5000)
    >>> print(f"{jd.regression(w, y, jd.noise.Normal(sd=0.5)).predict(np.pi / 4):.1f}")
    1.0
    """
    sample = make_sample(w, noise, weights, y)
    return fit(_regression, sample, sample, cells=cells, detail=DETAIL)


def _regression(summary: Summary, sample: Sample) -> LikelihoodCurve:
    fine, bins, check = binned(summary, (None, None))
    mesh, responses = _tabulated(summary, sample, fine)
    return curve(mesh, responses, fitted(fine, bins, check, (None, None)), sample.y_offset)


@jax.jit
def _tabulated(summary: Summary, sample: Sample, fine: Mesh) -> tuple[Mesh, Responses]:
    mesh = fine.halved()
    return mesh, Responses.of(summary, sample, mesh)


@jax.jit
def curve(
    mesh: Mesh, responses: Responses, density: LikelihoodDensity, y_offset: Array
) -> LikelihoodCurve:
    """The estimate from tabulated rows."""
    masses = jnp.exp(density.pieces.log(mesh.nodes)) * mesh.widths
    joint = responses.kernel * masses + 1e-4 * responses.strays[:, None] * masses
    posteriors, counts = joint / joint.sum(1, keepdims=True), responses.counts[:, None]

    design, penalty = design_of(mesh), penalty_on(mesh, masses, responses.binary)
    law = Outcome(responses.levels, responses.binary, responses.poles)
    table = Counts(responses.table, counts * posteriors, 1e-6 * (counts + 1e-3), law)
    start = _calibration(responses, matmul(posteriors, design[0]), penalty)
    found = smooth(table, design, penalty, start, _STAGES)

    g, deviations = matmul(design[0], found.coefficients), matmul(design[0], found.frame)
    low, high = responses.ends
    g = jnp.where(
        responses.binary > 0,
        low + (high - low) * chance(g),
        g + _correction(responses, posteriors, g, deviations),
    )
    check = density.check.require(found.converged > 0, Status.NOT_CONVERGED)
    cubics = Cubics.through(mesh.nodes, responses.mean + responses.sd * g)
    return LikelihoodCurve(check, density, cubics, y_offset)


def _calibration(responses: Responses, expected: Array, penalty: Penalty) -> Array:
    """A start: the penalised regression of Y on the posterior mean of the basis."""
    responses, expected, penalty = jax.lax.stop_gradient((responses, expected, penalty))
    counts, rows = responses.counts, jnp.concatenate([expected, penalty.rows])
    # The cap on a bin's weight keeps this system within the reach of float32.
    weights = jnp.concatenate([counts / (0.4 + counts / 300), jnp.ones_like(penalty.centre)])
    means = matmul(responses.table, responses.levels) / (counts + 1e-6)
    targets = weights * jnp.concatenate([means, penalty.centre])
    return jnp.linalg.solve(matmul(rows.T * weights, rows), matmul(targets, rows))


def _correction(responses: Responses, posteriors: Array, g: Array, deviations: Array) -> Array:
    """The curve left in the residuals of Y from E(g(X) | W), which rests on no model of the noise.

    Its prior is a multiple of g's posterior covariance, `deviations` times their transpose. The
    multiple is most likely 0, and is averaged over by its evidence.
    """
    counts, mean = responses.counts, matmul(posteriors, g)
    residuals = responses.sums - counts * mean
    squares = responses.squares - mean * (responses.sums + residuals)
    # A bin's variance is drawn towards the spread of g there, plus the average of what is left.
    spread = jnp.sum(posteriors * (g - mean[:, None]) ** 2, 1)
    left = jnp.maximum(squares.sum() - matmul(counts, spread), squares.sum() / 5) / counts.sum()
    variances = (squares + 5 * (spread + left)) / (counts + 5) + 1e-5

    effects = matmul(posteriors, deviations)
    information = matmul(effects.T * (counts / variances), effects)
    score = matmul(residuals / variances, effects)

    def under(multiple: Array) -> tuple[Array, Array]:
        factor = jnp.linalg.cholesky(jnp.eye(len(score), dtype=g.dtype) + multiple * information)
        estimate = multiple * cho_solve((factor, True), score)
        return estimate, matmul(score, estimate) / 2 - jnp.log(jnp.diag(factor)).sum()

    multiples, log_priors = np.array([[0, 3, 30, 300], [0, -4, -4, -4]], g.dtype)
    estimates, log_evidences = jax.lax.map(under, multiples)
    return matmul(deviations, matmul(jax.nn.softmax(log_evidences + log_priors), estimates))
