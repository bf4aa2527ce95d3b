"""The likelihood estimator of a curve g(x) = E(Y | X = x).

    p(y | w) = ∫ p(y | g(x), s(x)) p(x | w) dx

p(x | w) is the posterior under `density`, and g is a line plus a spline under a learnt penalty.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import points
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Status
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points
from jdeconv._laws.limits import Censored
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.average import fitted
from jdeconv._likelihood.coefficients.adjustment import adjusted
from jdeconv._likelihood.coefficients.columns import with_errors
from jdeconv._likelihood.coefficients.linear import NO_TERMS, Linear
from jdeconv._likelihood.cubics import Cubics, between
from jdeconv._likelihood.curves import Curves
from jdeconv._likelihood.evidence import Evidence
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.laplace import Mode, laplace
from jdeconv._likelihood.mesh import COARSE, Mesh
from jdeconv._likelihood.outcome import Outcomes
from jdeconv._likelihood.responses import Responses
from jdeconv._likelihood.study import Study, fit
from jdeconv._likelihood.support import Support
from jdeconv._likelihood.tuned import TUNED, constants
from jdeconv._likelihood.uncertainty import checked_count
from jdeconv._rows.rows import Rows, given_y, observed_rows
from jdeconv._summary.plan import Plan, planned


class LikelihoodCurve(Curve):
    """What `regression` returns. It stays in the range of y, and is level beyond the data."""

    #: The estimate for X, on which the curve rests.
    density: LikelihoodDensity
    #: The curve in these units of X, less `y_offset`, with any covariates at their means.
    units: Units
    cubics: Cubics
    y_range: Array
    y_offset: Array
    #: The covariates' terms, whose slopes are `linear.coefficients`.
    linear: Linear
    #: Roots of the covariance of the curve at the cubics' edges, and of those slopes.
    frame: Array | None
    slope_frame: Array | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.density.dtype

    def predict(self, x: Any, *, covariates: Any = None) -> Array:
        """The curve at x. `covariates` is one row or one for each x, and by default their means."""
        return self._predict(points(x, self.dtype, self.check.unit), self.linear(covariates, x))

    def draws(self, key: Array, count: int) -> "LikelihoodCurve":
        """A stack of curves that the data could have come from, as `density`'s `draws` are."""
        if self.frame is None:
            raise TypeError("A draw has no draws of its own.")
        return self._draws(key, checked_count(count))

    @compiled("count", lightly=True)
    def _draws(self, key: Array, count: int) -> "LikelihoodCurve":
        fit, keys = gate(self.ok, self), jax.random.split(key, 3)
        edges, terms = fit.cubics.edges, fit.cubics.coefficients

        def moves(key: Array, frame: Array) -> Array:
            return matmul(jax.random.normal(key, (count, frame.shape[1]), frame.dtype), frame.T)

        def one(density: LikelihoodDensity, move: Array, slopes: Any) -> "LikelihoodCurve":
            cubics = Cubics(edges, terms + Cubics.through(edges, move).coefficients)
            linear = fit.linear.replace(coefficients=slopes)
            return fit.replace(
                density=density, cubics=cubics, linear=linear, frame=None, slope_frame=None
            )

        slopes = fit.linear.coefficients
        slopes = None if slopes is None else slopes + moves(keys[2], fit.slope_frame)
        return jax.vmap(one)(fit.density.draws(keys[0], count), moves(keys[1], fit.frame), slopes)

    @evaluated
    def _predict(self, x: Points, terms: Any = 0) -> Array:
        z, edges = self.units.locate(x), self.cubics.edges
        curve = self.cubics(between(z, edges[0], edges[-1]))
        return between(curve, *self.y_range) + terms + self.y_offset


def regression(
    w: Any,
    y: Any,
    noise: Observation,
    *,
    covariates: Any = None,
    y_noise: Observation | None = None,
    weights: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
) -> LikelihoodCurve:
    """Estimate E(Y | X = x) from Y and W = X + U, as accurately as this package can.

    The smoothing is chosen from the data. A Y that takes only two values is fitted on the probit
    scale, so the curve stays between them. After a few passes over the rows, no cost depends on
    their number.

    Args:
        w: The measurements of X.
        y: The responses.
        noise: The law of W given X, which must not depend on Y.
        covariates: A table of predictors without error, each of which adds a linear term to Y.
        y_noise: The known additive error of each y. Precise rows then count for more.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: As for `density`.
        mesh: 128 or 512, for a spline of 64 or 128 pieces. A plain call takes 512 if it must.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> w, y = x + rng.normal(scale=0.5, size=5000), np.sin(2 * x) + rng.normal(0, 0.3, 5000)
    >>> print(f"{jd.regression(w, y, jd.noise.Normal(sd=0.5)).predict(np.pi / 4):.1f}")
    1.0
    """
    if isinstance(y_noise, Censored):
        raise TypeError("regression takes no limits in y. jd.glm does, and fits a straight line.")
    y, errors = (given_y(y), None) if y_noise is None else with_errors(given_y(y), y_noise)
    rows = observed_rows(w, noise, weights, y, covariates=covariates, others=errors)
    sizes = Support.of(None, rows.dtype, None), cells, mesh
    if covariates is None and y_noise is None:
        return fit(_regression, rows, *sizes)
    found = planned(lambda _, rows: adjusted(rows), Plan(0), None, rows)
    rows = rows.replace(y=found.y, covariates=(), terms=None, others=None)
    curve = fit(_regression, rows.replace(weights=found.weights) if errors else rows, *sizes)
    if errors:
        # Weighted by the precision of y, the rows are no longer a sample of X.
        curve = curve.replace(density=fit(_density, rows, *sizes))
    return curve.replace(
        check=found.check.then(curve.check), linear=found.linear, slope_frame=found.frame
    )


def _density(study: Study, _: Rows) -> LikelihoodDensity:
    return fitted(study)


def _regression(study: Study, rows: Rows) -> LikelihoodCurve:
    responses = tabulated(study, rows)
    return from_responses(fitted(study), study.mesh, study.evidence, responses, rows.y_offset)


@compiled(lightly=True)
def tabulated(study: Study, rows: Rows) -> Responses:
    return Responses.of(study, rows)


@compiled(lightly=True)
def from_responses(
    density: LikelihoodDensity,
    mesh: Mesh,
    evidence: Evidence,
    responses: Responses,
    y_offset: Array,
    tuned: Any = None,
) -> LikelihoodCurve:
    tuned = tuned or constants("curve", density.dtype)
    masses = jnp.exp(density.pieces.log(mesh.nodes)) * mesh.widths
    outcomes = Outcomes.of(responses, evidence.likelihood * masses)
    prior = Curves.on(mesh, masses, outcomes, tuned)
    mode = laplace(prior, outcomes)
    values, means = prior.values(mode.theta), prior.means
    curve, doubt = outcomes.mean(values), means.doubt(outcomes, values, masses, tuned)
    frame = _frame(prior, outcomes, mode, doubt)
    curve += doubt * (means.curve - curve)
    size, left = outcomes.size, means.misfit(outcomes, curve)
    bins = jnp.sum(1 - 2 / (outcomes.by_bin(outcomes.counts) + 2))
    missed = (left > 2 * bins) & (left > 0.05 * size) & (size > 200)
    # A constant Y has no noise to fit.
    curve = jnp.where(responses.sd > 0, curve, 0)
    sound = ((mode.converged > 0) | (responses.sd == 0)) & jnp.isfinite(curve).all()
    check = density.check.require(~missed | (mesh.cells > COARSE), Status.MESH_TOO_COARSE)
    check = check.require(sound, Status.NOT_CONVERGED)
    cubics = Cubics.through(mesh.nodes, responses.mean + responses.sd * curve)
    y_range = responses.mean + responses.sd * responses.ends
    frame = jnp.where(responses.sd > 0, responses.sd * frame, 0)
    return LikelihoodCurve(
        check, density, density.units, cubics, y_range, y_offset, NO_TERMS, frame
    )


def _frame(prior: Curves, outcomes: Outcomes, mode: Mode, doubt: Array) -> Array:
    """A root of the covariance of the curve at the nodes."""
    partials = jax.grad(lambda values: outcomes.mean(values).sum())(prior.values(mode.theta))
    slopes = jnp.sum(partials[..., None] * prior.design, 0)
    frame = matmul(slopes, mode.widened(TUNED["draws"]["density"]))
    # As far as the curve leans to the means' fit, it takes that fit's variance.
    excess = jax.nn.relu(prior.means.variance / (jnp.sum(frame**2, 1) + 1e-12) - 1)
    # The factor allows for the density of X, which the fit takes as known.
    return TUNED["draws"]["curve"] * frame * jnp.sqrt(1 + doubt * excess)[:, None]
