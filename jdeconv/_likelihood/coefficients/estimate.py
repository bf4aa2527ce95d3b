"""From rows to a table of coefficients: the naive fit, the corrected one, and their errors."""

from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled, overlapped
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.status import Check, Result, Status
from jdeconv._likelihood.coefficients.calibration import LeastSquares, calibrated
from jdeconv._likelihood.coefficients.families import Family, Normal
from jdeconv._likelihood.coefficients.hazards import Hazards
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.points import Measured
from jdeconv._likelihood.coefficients.population import population
from jdeconv._likelihood.coefficients.predictor import Predictor
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.coefficients.search import Solution, solved
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, Fit, covariance_of, widened
from jdeconv._rows.rows import Rows


class Prepared(Result):
    """All that comes before the corrected fit."""

    predictor: Predictor
    family: Family
    table: Table
    naive: Fit
    #: The family's θ by regression calibration, from which its search starts.
    start: Array | None


@overlapped()
def estimated(rows: Rows, family: Family) -> Any:
    """The `Coefficients`, or in a plain call the failure that came before them."""
    ready = prepared(rows, family)
    if ready.check.ends_the_call:
        return Result(ready.check)
    return _tabulated(ready, *_corrected(ready), rows.terms, rows.weights is not None)


def prepared(rows: Rows, family: Family, modelled: bool = True) -> Prepared:
    return _naive(_predictor(rows, modelled), family, rows.y_offset)


@compiled("modelled")
def _predictor(rows: Rows, modelled: bool) -> Predictor:
    return Predictor.of(rows, modelled)


@compiled()
def _naive(predictor: Predictor, family: Family, y_offset: Array) -> Prepared:
    table = predictor.joint.table.replace(places=predictor.measured)
    family, table, check = family.prepared(table, y_offset, predictor.check)
    design = jnp.column_stack([predictor.measured, table.z])
    if family.by_means and isinstance(family, Normal):
        line = LeastSquares.of(table, design)
        return Prepared(check, predictor, family, table, Fit(line.estimate, line.scatter), None)

    def plain(x: Array) -> Solution:
        return solved(Joint(table.replace(places=x), family, Measured()), family.start(table))

    columns = [x for x in (predictor.measured, predictor.calibrated) if x is not None]
    fits = jax.lax.map(plain, jnp.stack(columns))
    found, rough = (jax.tree.map(itemgetter(k), fits) for k in (0, -1))
    naive = _by_likelihood(Joint(table, family, Measured()), found)
    if not isinstance(family, Normal):
        # On the way to an infinite coefficient, the likelihood goes flat in some direction.
        gram = table.gram(design, 1 / (1 + (predictor.measured / 10) ** 2))
        flatness = jnp.sum(naive.estimate.covariance * gram) * table.size * family.events(table)
        check = check.require(
            flatness < (1e9 if is_double(design.dtype) else 1e5), Status.SEPARATED
        )
    check = check.require(found.converged > 0, Status.NOT_CONVERGED)
    start = jax.lax.stop_gradient(jnp.where(rough.converged > 0, rough.theta, found.theta))
    return Prepared(check, predictor, family, table, naive, start)


@compiled()
def _corrected(ready: Prepared) -> tuple[Fit, Solution]:
    """The fit, and the maximum of the likelihood that holds the model of X."""
    return (_with_estimated_error if "surprise" in ready.table.outcome else _maximised)(ready)


def _likelihood(ready: Prepared, stretch: Any = 0.0) -> Joint:
    joint = ready.predictor.joint
    return joint.replace(
        table=joint.table.replace(outcome=ready.table.outcome),
        family=None if ready.family.by_means else ready.family,
        source=joint.source.replace(stretch=joint.source.stretch + stretch),
    )


def _maximised(ready: Prepared, stretch: Any = 0.0) -> tuple[Fit, Solution]:
    joint, start = _likelihood(ready, stretch), ready.predictor.start
    if joint.family is None:
        found = joint.maximum(start)
        return calibrated(joint, found, ready.start), found
    found = joint.maximum(jnp.append(jnp.asarray(ready.start), start))
    return _by_likelihood(joint, found), found


def _by_likelihood(joint: Joint, found: Solution) -> Fit:
    estimate = Estimate.of(joint, found)
    if not isinstance(joint.family, Normal):
        return Fit(estimate, jnp.ones_like(joint.size))
    # As in least squares, the coefficients have used up some of the rows' scatter.
    factor = joint.size / jnp.maximum(joint.size - len(estimate.coefficients), 1)
    scatter = factor * jnp.exp(joint.split(found.theta)[0][-1])
    return Fit(estimate._replace(covariance=factor * estimate.covariance), scatter)


@compiled("weighted")
def _tabulated(
    ready: Prepared, fit: Fit, found: Solution, terms: Any, weighted: bool
) -> Coefficients:
    joint, naive, covariance = _likelihood(ready), ready.naive, covariance_of(found)
    sound = (found.converged > 0) & jnp.isfinite(covariance.sum() + fit.estimate.covariance.sum())
    # Exact rows need no model of X, and may have ties that defeat it.
    spared = ~sound & (joint.blur < 1e-10)
    naive = naive._replace(
        estimate=naive.estimate._replace(penalised=jnp.zeros_like(fit.estimate.penalised))
    )
    fit = jax.tree.map(lambda a, b: jnp.where(spared, a, b), naive, fit)
    check, of_x = (ready.check.require(x, Status.NOT_CONVERGED) for x in (sound | spared, sound))
    density = population(joint, found.theta, covariance, of_x)
    return reported(ready.replace(naive=naive), fit, check, terms, weighted).replace(
        density=density
    )


def reported(ready: Prepared, fit: Fit, check: Check, terms: Any, weighted: bool) -> Coefficients:
    """A fit and the naive one in the data's units, with standard errors for the design."""
    table, family, predictor = ready.table, ready.family, ready.predictor

    def table_of(fit: Fit, check: Check, weakness: Any) -> Coefficients:
        if isinstance(family, Hazards):
            fit = _with_partial(fit, ready.naive.estimate, family, table)
        covariance = fit.estimate.reported(table, weighted, not isinstance(family, Hazards))
        standard = fit.estimate.coefficients, widened(covariance, weakness), fit.scatter
        frames = predictor.joint.source.units, predictor.frame, terms
        return Coefficients.of(check, family, *standard, *frames)

    naive = table_of(ready.naive, ready.check, 0.0)
    return table_of(fit, check, predictor.weakness).replace(naive=naive)


def _with_estimated_error(ready: Prepared) -> tuple[Fit, Solution]:
    """The fit, with the uncertainty of an error sd that came from the rows' own replicates."""
    table, zero = ready.table, jnp.zeros_like(ready.table.size)

    def coefficients(stretch: Array) -> tuple[Array, Any]:
        fitted = _maximised(ready, stretch)
        return fitted[0].estimate.coefficients, fitted

    _, slopes, (fit, found) = jax.jvp(coefficients, (zero,), (zero + 1,), has_aux=True)
    # Each row's share of the error in the log sd.
    surprise, freedom = table.outcome["surprise"], table.outcome["freedom"]
    shares = table.weights * surprise / (2 * matmul(table.weights, freedom))
    estimate = fit.estimate._replace(
        covariance=fit.estimate.covariance + jnp.sum(shares**2) * jnp.outer(slopes, slopes),
        influence=fit.estimate.influence + shares[:, None] * slopes,
    )
    return fit._replace(estimate=estimate), found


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
