"""From rows to a table of coefficients: the naive fit, the corrected one, and their errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.status import Check, Result, Status
from jdeconv._likelihood.coefficients.calibration import calibrated, doubt
from jdeconv._likelihood.coefficients.families import Family, Normal
from jdeconv._likelihood.coefficients.hazards import Hazards
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.points import Measured
from jdeconv._likelihood.coefficients.population import population
from jdeconv._likelihood.coefficients.predictor import Predictor
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.coefficients.search import Solution, solved
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, cluster_count, covariance_of
from jdeconv._rows.rows import Rows


class Prepared(Result):
    """All that comes before the corrected fit."""

    predictor: Predictor
    naive: Joint
    found: Solution
    #: The family's θ by regression calibration.
    start: Array


def estimated(rows: Rows, family: Family) -> Any:
    """The `Coefficients`, or in a plain call the failure that came before them."""
    ready = prepared(rows, family)
    if ready.check.ends_the_call:
        return Result(ready.check)
    return _tabulated(ready, rows.terms, rows.weights is not None)


@compiled()
def prepared(rows: Rows, family: Family) -> Prepared:
    predictor = Predictor.of(rows)
    table, check = predictor.joint.table, predictor.check
    outcome = dict.fromkeys(("offset", "sd", "side"), 0 * table.weights) | table.outcome
    table = table.replace(outcome=outcome, places=predictor.measured)
    family, table, check = family.prepared(table, rows.y_offset, _valid(table, check))
    naive = Joint(table, family, Measured())

    def plain(x: Array) -> Solution:
        return solved(naive.replace(table=table.replace(places=x)), family.start(table))

    both = jax.lax.map(plain, jnp.stack([predictor.measured, predictor.calibrated]))
    found, rough = (jax.tree.map(lambda x, k=k: x[k], both) for k in (0, 1))
    if not isinstance(family, Normal):
        check = check.require(_bounded(naive, found), Status.SEPARATED)
    check = check.require(found.converged > 0, Status.NOT_CONVERGED)
    start = jnp.where(rough.converged > 0, rough.theta, found.theta)
    return Prepared(check, predictor, naive, found, jax.lax.stop_gradient(start))


def _valid(table: Table, check: Check) -> Check:
    outcome = table.outcome
    sound = [x >= 0 if name == "sd" else jnp.isfinite(x) for name, x in outcome.items()]
    count = jnp.sum((table.weights > 0) & ~jnp.stack(sound).all(0))
    check = check.require(count == 0, Status.BAD_COLUMN, count)
    if "clusters" not in outcome:
        return check
    return check.require(cluster_count(table) > 1, Status.TOO_FEW_ROWS, 1, 2)


def _bounded(naive: Joint, found: Solution) -> Array:
    """False if the likelihood has gone flat in some direction, as it does towards infinity."""
    table = naive.table
    design = jnp.column_stack([table.places, table.z])
    count, events = design.shape[1], table.size * naive.family.events(table)
    variance = jnp.sum(covariance_of(found)[:count, :count] * table.gram(design))
    return variance * events < (1e9 if is_double(design.dtype) else 1e5)


class Fit(NamedTuple):
    """An estimate, the variance of a normal y about its mean, and the likelihood's maximum."""

    estimate: Estimate
    scatter: Array
    found: Solution


def _fit(joint: Joint, found: Solution) -> Fit:
    estimate, scatter = Estimate.of(joint, found), jnp.ones_like(joint.size)
    if isinstance(joint.family, Normal):
        scatter = jnp.exp(joint.split(found.theta)[0][-1])
    return Fit(estimate, scatter, found)


def corrected(ready: Prepared, stretch: Any = 0.0) -> tuple[Joint, Fit]:
    """The joint likelihood and its fit."""
    alone, family, start = ready.predictor.joint, ready.naive.family, ready.predictor.start
    alone = alone.replace(
        table=alone.table.replace(outcome=ready.naive.table.outcome),
        source=alone.source.replace(stretch=alone.source.stretch + stretch),
    )
    joint = alone.replace(family=family)
    if not isinstance(family, Normal) or family.censored:
        return joint, _fit(joint, solved(joint, jnp.append(ready.start, start)))
    first = solved(alone, start)
    start = jax.lax.stop_gradient(jnp.where(first.converged > 0, first.theta, start))
    fit = _fit(joint, solved(joint, jnp.append(ready.start, start)))
    means = calibrated(alone, first, fit.estimate.coefficients[0], fit.scatter)
    share = doubt(fit.estimate, means[0], joint.table)
    blend = jax.tree.map(lambda a, b: a + share * (b - a), fit[:2], means)
    return joint, Fit(*blend, fit.found._replace(converged=fit.found.converged * first.converged))


@compiled("weighted")
def _tabulated(ready: Prepared, terms: Any, weighted: bool) -> Coefficients:
    table, family, naive = ready.naive.table, ready.naive.family, _fit(ready.naive, ready.found)
    if "surprise" in table.outcome:
        joint, fit = _with_estimated_error(ready)
    else:
        joint, fit = corrected(ready)
    if isinstance(family, Hazards):
        fit, naive = (_with_partial(one, naive.estimate, family, table) for one in (fit, naive))
    theta, covariance = fit.found.theta, covariance_of(fit.found)
    sound = (fit.found.converged > 0) & jnp.isfinite(covariance.sum() + fit.estimate.coefficients.sum())
    check = ready.check.require(sound, Status.NOT_CONVERGED)

    def table_of(fit: Fit, check: Check, **others: Any) -> Coefficients:
        estimate, scatter = fit.estimate, fit.scatter
        if isinstance(family, Normal):
            # As in least squares, the coefficients have used up some of the rows' scatter.
            factor = table.size / jnp.maximum(table.size - len(estimate.coefficients), 1)
            estimate = estimate._replace(covariance=factor * estimate.covariance)
            scatter *= factor
        covariance = estimate.reported(table, weighted, not isinstance(family, Hazards))
        frame = joint.source.units, ready.predictor.frame, terms
        return Coefficients.of(check, family, estimate.coefficients, covariance, scatter, *frame).replace(**others)

    density = population(joint, theta, covariance, check)
    return table_of(fit, check, density=density, naive=table_of(naive, ready.check))


def _with_estimated_error(ready: Prepared) -> tuple[Joint, Fit]:
    """The fit, with the uncertainty of an error sd that came from the rows' own replicates."""
    table, zero = ready.naive.table, jnp.zeros_like(ready.naive.size)

    def coefficients(stretch: Array) -> tuple[Array, tuple[Joint, Fit]]:
        joint, fit = corrected(ready, stretch)
        return fit.estimate.coefficients, (joint, fit)

    _, slopes, (joint, fit) = jax.jvp(coefficients, (zero,), (zero + 1,), has_aux=True)
    # Each row's share of the error in the log sd.
    surprise, freedom = table.outcome["surprise"], table.outcome["freedom"]
    shares = table.weights * surprise / (2 * matmul(table.weights, freedom))
    estimate = fit.estimate._replace(
        covariance=fit.estimate.covariance + jnp.sum(shares**2) * jnp.outer(slopes, slopes),
        influence=fit.estimate.influence + shares[:, None] * slopes,
    )
    return joint, fit._replace(estimate=estimate)


def _with_partial(fit: Fit, naive: Estimate, family: Hazards, table: Table) -> Fit:
    """Add what the baseline's single jumps cost, which the naive partial likelihood shows."""
    assert family.partial is not None
    kept = np.delete(np.eye(len(naive.coefficients), dtype=table.z.dtype), 1, 0)
    covariance = matmul(covariance_of(family.partial), kept)
    influence = matmul(table.weights[:, None] * family.scores, covariance)
    estimate = fit.estimate._replace(
        covariance=fit.estimate.covariance - naive.covariance + matmul(kept.T, covariance),
        influence=fit.estimate.influence - naive.influence + influence,
    )
    return fit._replace(estimate=estimate)
