"""An average over models of the density f, weighted by their evidence.

    f̂ = Σ p_k f̂_k,    p_k ∝ prior_k × (marginal likelihood of model k)^τ

The first model makes log f a cubic spline, whose third derivative is penalised more in some places
than in others. It can take any shape, and wins as the data grow. The others are pairs of skewed
normals, which keep the variance down where the data cannot tell more. With τ below 1 the weight
spreads wider than by Bayes's rule, which pays because no model is exactly true.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Status
from jdeconv._fits.density import Points
from jdeconv._likelihood.evidence import STRAYS, Evidence
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.laplace import Prior, laplace
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.mesh import COARSE, Mesh
from jdeconv._likelihood.point_mass import PointMass, WithPointMass, with_known_nulls
from jdeconv._likelihood.priors import Beta, LogSpline, Pair
from jdeconv._likelihood.study import Study
from jdeconv._likelihood.support import Support
from jdeconv._likelihood.tuned import TUNED, constants
from jdeconv._likelihood.uncertainty import Models, Uncertainty


class Fitted(NamedTuple):
    """One model, or several of one family along a first axis. All is 0 unless it is `sound`."""

    masses: Array
    score: Array
    freedom: Array
    theta: Array
    frame: Array
    strays: Array
    sound: Array
    family: Prior


def fitted(study: Study) -> LikelihoodDensity:
    """The estimate from a study's evidence."""
    return from_evidence(study.check, study.mesh, study.evidence, study.support)


def from_evidence(
    check: Check,
    mesh: Mesh,
    evidence: Evidence,
    support: Support,
    tuned: Any = None,
    point: Points | None = None,
) -> LikelihoodDensity:
    """With a `point` mass, the evidence has a last column for it."""
    given = mesh, evidence, tuned, point is not None
    families = [_spline(*given), _pairs(*given)]
    if any(support.bounded) or support.narrowed:
        families.append(_beta(support, *given))
    return _averaged(check, mesh, evidence, support, tuned, point, families)


@compiled("point", lightly=True)
def _spline(mesh: Mesh, evidence: Evidence, tuned: Any, point: bool) -> Fitted:
    tuned = tuned or constants("density", mesh.scale.dtype)
    prior = LogSpline.on(mesh, _log_size(evidence), tuned)
    return _alone(_model(prior, evidence, tuned, point))


@compiled("point", lightly=True)
def _pairs(mesh: Mesh, evidence: Evidence, tuned: Any, point: bool) -> Fitted:
    tuned = tuned or constants("density", mesh.scale.dtype)

    def pair(shape: tuple[Array, Array]) -> Fitted:
        return _model(Pair.on(mesh, *shape), evidence, tuned, point, jnp.exp(tuned["log_reach"]))

    pairs = jax.lax.map(pair, (tuned["pair_means"], tuned["pair_log_sds"]))
    return pairs._replace(family=jax.tree.map(lambda part: part[0], pairs.family))


@compiled("point", lightly=True)
def _beta(support: Support, mesh: Mesh, evidence: Evidence, tuned: Any, point: bool) -> Fitted:
    dtype = mesh.scale.dtype
    tuned = tuned or constants("density", dtype)
    # Only the values may show that there is no bound. The model is then fitted, and left out.
    bounded = jnp.isfinite(support.ends[0]).any()
    beyond = mesh.nodes[np.array([0, -1])] + np.array([-1, 1], dtype) * mesh.spread
    prior = Beta.on(mesh, jnp.where(bounded, support.limits(mesh.units), beyond))
    beta = _model(prior, evidence, tuned, point)
    return _alone(beta._replace(sound=beta.sound & bounded))


@compiled(lightly=True)
def _averaged(
    check: Check,
    mesh: Mesh,
    evidence: Evidence,
    support: Support,
    tuned: Any,
    point: Points | None,
    models: list[Fitted],
) -> LikelihoodDensity:
    dtype, limits = mesh.scale.dtype, support.limits(mesh.units)
    tuned = tuned or constants("density", dtype)
    log_priors = tuned["log_priors"] + tuned["log_priors_slope"] * _log_size(evidence)
    # Beside a bound the beta law is the usual choice, as one normal is without one.
    log_priors = jnp.pad(jnp.append(log_priors, log_priors[: len(models) - 2]), (1, 0))
    evidence = evidence if point is None else with_known_nulls(evidence)
    parts = zip(*((m.masses, m.score, m.freedom, m.sound) for m in models), strict=True)
    masses, scores, freedoms, sound = map(jnp.concatenate, parts)
    logits = jnp.exp(tuned["log_power"]) * (scores - scores[0]) + log_priors
    weights = jax.nn.softmax(logits, where=sound)
    masses = matmul(weights, masses)
    check = _followed(check, mesh, evidence, masses).require(sound[0], Status.NOT_CONVERGED)
    null = point and PointMass(point, jnp.log(masses[-1] / masses[:-1].sum()))
    masses = masses[: len(mesh.nodes)]
    pieces = Pieces.through(mesh.nodes, jnp.log(masses / mesh.widths), *limits)
    weights, freedom = check.mask(weights), check.mask(matmul(weights, freedoms))
    families = tuple(Models(m.family, m.theta, m.frame, m.strays) for m in models)
    fields = pieces, support.ends[0].astype(dtype), weights, freedom, support.bounded, null
    uncertainty = Uncertainty(mesh.nodes, mesh.widths, families)
    return LikelihoodDensity(check, mesh.units, *fields, uncertainty=uncertainty)


def _model(
    prior: Prior, evidence: Evidence, tuned: Any, point: bool, reach: Array | None = None
) -> Fitted:
    if point:
        prior, evidence = WithPointMass.of(prior), with_known_nulls(evidence)
    mode = laplace(prior, evidence)
    if reach is None:
        masses = at_mode = prior.values(mode.theta)
    else:
        # The posterior mean, from two points on each axis, blurs an edge whose place is unsure.
        axes = np.eye(len(mode.theta), dtype=mode.theta.dtype)
        steps = matmul(np.vstack([0 * axes[0], axes, -axes]), reach * mode.frame.T)
        nearby = jax.vmap(prior.values)(mode.theta + steps) + 1e-20
        at_mode, masses = nearby[0], jnp.mean(nearby[1:] / nearby[1:].sum(1, keepdims=True), 0)
    # Rows that a model does not explain, such as a lone outlier, keep their mass in place.
    strays = (1 + evidence.pull(at_mode) / evidence.size) * STRAYS / evidence.size
    score = mode.log_marginal + tuned["freedom"] * mode.freedom
    # A pair's search may fail where the pair is hopeless.
    sound = (mode.converged > 0) & jnp.isfinite(score + masses.sum())
    frame = mode.frame if prior.penalty.bumps is None else mode.widened(TUNED["draws"]["density"])
    parts = masses + strays, score, mode.freedom - 1, mode.theta, frame, strays
    return Fitted._make([*(jnp.where(sound, part, 0) for part in parts), sound, prior.bare()])


def _alone(model: Fitted) -> Fitted:
    return jax.tree.map(lambda part: part[None], model)._replace(family=model.family)


def _log_size(evidence: Evidence) -> Array:
    return jnp.log(evidence.size / 500) / 3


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
