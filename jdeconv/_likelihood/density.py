"""The likelihood estimator of a density: an average over models of f, weighted by their evidence.

    f̂ = Σ p_k f̂_k,    p_k ∝ prior_k × (marginal likelihood of model k)^τ

The first model makes log f a cubic spline, whose third derivative is penalised more in some places
than in others. It can take any shape, and wins as the data grow. The others are pairs of skewed
normals, which keep the variance down where the data cannot tell more. With τ below 1 the weight
spreads wider than by Bayes's rule, which pays because no model is exactly true.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import points, scalar
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import concrete
from jdeconv._fits.density import Points
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.dependence.estimate import (
    after_covariates,
    after_size,
    of_population,
    screened,
    with_conditional,
)
from jdeconv._likelihood.dependence.plugged_in import by_formula
from jdeconv._likelihood.evidence import STRAYS, Evidence
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.joint.density import joint_density
from jdeconv._likelihood.laplace import Prior, laplace
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.mesh import COARSE, Mesh
from jdeconv._likelihood.point_mass import PointMass, WithPointMass, with_known_nulls
from jdeconv._likelihood.priors import Beta, LogSpline, Pair
from jdeconv._likelihood.study import Study, fit
from jdeconv._likelihood.support import Support
from jdeconv._likelihood.tuned import constants
from jdeconv._rows.rows import Rows, observed_rows
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.plan import data_of


def density(
    w: Any,
    noise: Observation | None = None,
    *,
    support: tuple[Any, Any] | None = None,
    point_mass: Any = None,
    covariates: Any = None,
    independent: bool = False,
    weights: Any = None,
    counts: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
    components: int | None = None,
) -> Any:
    """Estimate the density of X from W = X + U, as accurately as this package can.

    The smoothing is chosen from the data, and varies with x. The fit also gives each row's
    `posterior` and `log_likelihood`. Without covariates, a few passes over the rows are the only
    cost that grows with their number.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        support: Bounds (low, high) on X, which W may exceed. Either may be None or infinite.
        point_mass: A value that a share of X takes exactly, such as 0 for effects that are null.
        covariates: A table of exact covariates, which may be categorical. The location, scale and
            null share of X move with them as far as the data support it.
        independent: Whether to assume that X has nothing to do with a row's sd, exposure or trials.
            By default the logarithm of that is one more covariate.
        weights: Sampling weights. A row of weight 0 is absent.
        counts: How many times each row occurred, for a table of values and their frequencies.
        cells: The size of the first histogram, to raise after `GRID_TOO_COARSE` under `jit`.
        mesh: 128 or 512 nodes for X. A plain call takes 512 where 128 would fail.
        components: For w of shape (n, d) with `MultivariateNormal` errors, the fit is a joint
            density, a normal mixture. This fixes its size, which is otherwise chosen from the data.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.exponential(size=5000) + rng.normal(scale=0.5, size=5000)
    >>> fit = jd.density(w, jd.noise.Normal(sd=0.5), support=(0, None))
    >>> print(f"{fit.cdf(0.0):.1f} {fit.quantile(0.5):.1f}")
    0.0 0.7
    """
    if isinstance(noise, MultivariateNormal) or components is not None:
        others = {"support": support, "point_mass": point_mass, "covariates": covariates}
        others |= {"cells": cells, "mesh": mesh}
        return joint_density(w, noise, weights, counts, components, None, **others)
    if isinstance(w, RunningSummary):
        if covariates is not None:
            raise TypeError("A summary has no rows for covariates. Pass w and noise themselves.")
        data = data_of(w, noise, counts if weights is None else weights)
    else:
        data = observed_rows(w, noise, weights, counts=counts, covariates=covariates)
    unit = getattr(data, "check", data).unit
    bounds, point = Support.of(support, data.dtype, unit), None
    if point_mass is not None:
        point = points(scalar(point_mass, "point_mass", float, unit), data.dtype)
    return fit(_density, data, bounds, cells, mesh, point, sized=not independent)


def _density(study: Study, rows: Rows, point: Points | None) -> LikelihoodDensity:
    sizes = study.evidence.sizes
    if point is None and sizes is None and not rows.covariates:
        return fitted(study)
    formula = by_formula(rows) if sizes is not None and sizes.table is not None else None
    found = screened(study, point, formula)
    if found.check.ends_the_call:
        return Result(found.check)  # type: ignore[return-value]
    if rows.covariates:
        found = after_covariates(found, study, rows, point)
    # Where X is known not to follow the size, that step is not worth compiling.
    elif sizes is not None and concrete(found.following) != 0:
        found = after_size(found, sizes)
    result = from_evidence(found.check, found.mesh, found.evidence, study.support, point=point)
    if found.population is None:
        return result
    result = with_conditional(result, found)
    if concrete(found.following) == 0:
        return result
    return of_population(result, found._replace(evidence=None), study.mesh.nodes)


def fitted(study: Study) -> LikelihoodDensity:
    """The estimate from a study's evidence."""
    return from_evidence(study.check, study.mesh, study.evidence, study.support)


@compiled(lightly=True)
def from_evidence(
    check: Check,
    mesh: Mesh,
    evidence: Evidence,
    support: Support,
    tuned: Any = None,
    point: Points | None = None,
) -> LikelihoodDensity:
    """With a `point` mass, the evidence has a last column for it."""
    dtype, log_size = mesh.scale.dtype, jnp.log(evidence.size / 500) / 3
    tuned, limits = tuned or constants("density", dtype), support.limits(mesh.units)
    evidence = evidence if point is None else with_known_nulls(evidence)

    def model(prior: Prior, reach: Array | None = None) -> tuple[Array, ...]:
        prior = prior if point is None else WithPointMass.of(prior)
        mode = laplace(prior, evidence)
        if reach is None:
            masses = at_mode = prior.values(mode.theta)
        else:
            # The posterior mean, from two points on each axis, blurs an edge whose place is unsure.
            axes = np.eye(len(mode.theta), dtype=dtype)
            steps = matmul(np.vstack([0 * axes[0], axes, -axes]), reach * mode.frame.T)
            nearby = jax.vmap(prior.values)(mode.theta + steps) + 1e-20
            at_mode, masses = nearby[0], jnp.mean(nearby[1:] / nearby[1:].sum(1, keepdims=True), 0)
        # Rows that a model does not explain, such as a lone outlier, keep their mass in place.
        strays = (1 + evidence.pull(at_mode) / evidence.size) * STRAYS / evidence.size
        score = mode.log_marginal + tuned["freedom"] * mode.freedom
        # A pair's search may fail where the pair is hopeless.
        sound = (mode.converged > 0) & jnp.isfinite(score + masses.sum())
        return *(jnp.where(sound, x, 0) for x in (masses + strays, score, mode.freedom - 1)), sound

    def pair(shape: tuple[Array, Array]) -> tuple[Array, ...]:
        return model(Pair.on(mesh, *shape), jnp.exp(tuned["log_reach"]))

    spline = model(LogSpline.on(mesh, log_size, tuned))
    pairs = jax.lax.map(pair, (tuned["pair_means"], tuned["pair_log_sds"]))
    models = [jax.tree.map(lambda x: x[None], spline), pairs]
    log_priors = jnp.pad(tuned["log_priors"] + tuned["log_priors_slope"] * log_size, (1, 0))
    if any(support.bounded) or support.narrowed:
        # Only the values may show that there is no bound. The model is then fitted, and left out.
        bounded = jnp.isfinite(support.ends[0]).any()
        beyond = mesh.nodes[np.array([0, -1])] + np.array([-1, 1], dtype) * mesh.spread
        *beta, sound = model(Beta.on(mesh, jnp.where(bounded, limits, beyond)))
        models.append([x[None] for x in (*beta, sound & bounded)])
        # Beside a bound it is the usual choice, as one normal is without one.
        log_priors = jnp.append(log_priors, log_priors[1])
    masses, scores, freedoms, sound = map(jnp.concatenate, zip(*models, strict=True))
    logits = jnp.exp(tuned["log_power"]) * (scores - scores[0]) + log_priors
    weights = jax.nn.softmax(logits, where=sound)
    masses = matmul(weights, masses)
    check = _followed(check, mesh, evidence, masses).require(sound[0], Status.NOT_CONVERGED)
    null = point and PointMass(point, jnp.log(masses[-1] / masses[:-1].sum()))
    masses = masses[: len(mesh.nodes)]
    pieces = Pieces.through(mesh.nodes, jnp.log(masses / mesh.widths), *limits)
    weights, freedom = check.mask(weights), check.mask(matmul(weights, freedoms))
    ends = support.ends[0].astype(dtype)
    return LikelihoodDensity(
        check, mesh.units, pieces, ends, weights, freedom, support.bounded, null
    )


def _followed(check: Check, mesh: Mesh, evidence: Evidence, masses: Array) -> Check:
    """Fail if, on the coarse mesh, the rows have detail that the fit could not follow."""
    if mesh.cells > COARSE:
        return check
    # No mesh resolves a point mass.
    atom = mesh.position(jnp.minimum(mesh.rounding.atom, 1e15)) - mesh.margin
    found, expected, variances = (
        jnp.where(jnp.abs(np.arange(COARSE + 1) - atom) < COARSE // 8, 0, rows[: COARSE + 1])
        for rows in (evidence.imputed(masses), evidence.expected(masses), evidence.squares(masses))
    )
    # The mean χ² is at most 1 under a true model, and 2 in a resample.
    squares, damping = (found - expected) ** 2, expected / (expected + 2)
    missed = jnp.sum(damping * squares / (variances + 0.1)) > 3.5 * damping.sum()
    missed &= jnp.sum(squares / (expected + 2)) > 0.01 * evidence.size + 10
    peaks = found[2:-2] - 2 * jnp.maximum(found[:-4], found[4:]) - 3 * jnp.sqrt(found[2:-2])
    narrow = jnp.sum(jax.nn.relu(peaks)) > 0.005 * evidence.size
    return check.require(~(missed | narrow), Status.MESH_TOO_COARSE)
