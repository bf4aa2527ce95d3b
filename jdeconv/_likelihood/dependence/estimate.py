"""The steps from a study to evidence about E, and from the density of E to that of X."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from jdeconv._base.compilation import compiled
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul, slopes_of
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import in_any_of_batch
from jdeconv._laws.families import Exact, Normal
from jdeconv._likelihood.dependence.conditional import Conditional
from jdeconv._likelihood.dependence.fitting import Group, Groups, Mixture, NormalRow, fitted_trend
from jdeconv._likelihood.dependence.plugged_in import Finding, by_agreement
from jdeconv._likelihood.dependence.residuals import (
    mean_null_share,
    residual_evidence,
    residual_mesh,
    working_masses,
)
from jdeconv._likelihood.dependence.screen import support_for_trend
from jdeconv._likelihood.dependence.trend import KNOTS, Link, Size, Trend
from jdeconv._likelihood.histogram import placed
from jdeconv._likelihood.lattice import Bins
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.point_mass import with_point
from jdeconv._likelihood.pools import Pools
from jdeconv._likelihood.study import Study
from jdeconv._likelihood.uncertainty import Population
from jdeconv._rows.rows import Rows


class Residuals(NamedTuple):
    """Evidence about E, which is X itself until a trend has been fitted."""

    check: Check
    mesh: Mesh
    evidence: Any
    trend: Any = None
    #: From 0 to 1, how far X may follow the size of its error.
    following: Any = None
    #: The null log odds at the mean covariates, less those of E.
    odds: Any = None
    #: Rows of covariates that stand for the population, and their weights.
    population: Any = None
    #: A root of the covariance of the trend's coefficients.
    frame: Any = None


@compiled(lightly=True)
def screened(study: Study, point: Any, formula: Finding | None) -> Residuals:
    """The evidence with its point mass, no trend yet, and whether the size calls for one."""
    check, mesh, sizes = study.check, study.mesh, study.evidence.sizes
    evidence = study.evidence.replace(sizes=None)
    if point is not None:
        point = mesh.units.locate(point)
        check = check.require(study.support.holds(mesh.units, point), Status.BAD_POINT_MASS)
        nodes = mesh.inner_nodes if isinstance(study.lattice, Pools) else mesh.nodes
        evidence = with_point(evidence, nodes, point)
    masses, support = evidence.rough(30), study.support
    others = masses[: len(mesh.nodes)] / masses[: len(mesh.nodes)].sum()
    limits = support.limits(mesh.units) if any(support.bounded) or support.narrowed else None
    link, zero = Link.of(mesh, others, limits, point), jnp.zeros_like(mesh.scale)
    if sizes is None:
        return Residuals(check, mesh, evidence, link, zero)

    weights = matmul(sizes.membership, evidence.weights)
    size = Size(sizes.name, sizes.floor, sizes.ends, jnp.zeros(0, zero.dtype), zero)
    trend = Trend.flat(link, None, size, sizes.knots[:, None], weights / weights.sum())
    z = (sizes.values - trend.centres) / trend.scales
    following = support_for_trend(evidence, masses, link(mesh.inner_nodes), z)
    if isinstance(study.lattice, Bins):
        suspicious = following > 0
        for found in filter(None, [by_agreement(mesh, study.lattice.noise, sizes.table), formula]):
            harmful = found.computed & (found.vanishes | (found.steep & suspicious))
            check = check.require(~harmful, Status.SD_FROM_W)
            following = jnp.where(found.computed, 0, following)
    # A knot stands for the stretch about it, or a narrow E would leave gaps between the knots.
    within = np.linspace(-7 / 16, 7 / 16, 8, dtype=zero.dtype)[:, None]
    columns = (sizes.knots + within * slopes_of(sizes.knots)).clip(*sizes.ends).reshape(-1, 1)
    trend = trend.replace(size=size.replace(spread=trend.scales[0]))
    population, frame = (columns, jnp.tile(weights, 8)), jnp.diag(trend.coefficients.ravel())
    return Residuals(check, mesh, evidence, trend, following, zero, population, frame)


@compiled(lightly=True)
def after_size(start: Residuals, sizes: Any) -> Residuals:
    """The residuals from a trend in the size alone, for which representative rows are enough."""
    evidence = start.evidence
    start = start._replace(
        evidence=evidence.replace(cost=evidence.cost + 0 * evidence.likelihood[0])
    )

    def fitted() -> Residuals:
        design = start.trend.design(sizes.knots[:, None])
        groups = Group(design, sizes.membership * evidence.weights, None, None)
        found = _residuals(start, groups, sizes.values[:, None], start.following)
        return jax.tree.map(lambda *both: jnp.where(start.following > 0, *both), found, start)

    return jax.lax.cond(in_any_of_batch(start.following > 0), fitted, lambda: start)


@compiled()
def after_covariates(start: Residuals, study: Study, rows: Rows, point: Any) -> Residuals:
    """The residuals from a trend in the covariates, and in any size, for which each row counts."""
    mesh, whole = start.mesh, rows.rows()
    whole, point = whole.keep(whole.present), point and mesh.units.locate(point)
    evidence = Pools(mesh, True).each_row(rows, study.layout, study.rows_a_weight)
    if point is not None:
        evidence = with_point(evidence, mesh.inner_nodes, point)
    link, size, columns = start.trend, None, list(whole.covariates)
    if isinstance(start.trend, Trend):
        link, size = start.trend.link, start.trend.size
        assert size is not None
        (values,) = whole.noise.size().values()
        columns.append(size.logged(values))
    table, shares = jnp.stack(columns, 1), evidence.weights / evidence.size
    trend = Trend.flat(link, rows.terms, size, table, shares)
    table = jnp.where(evidence.weights[:, None] > 0, table, trend.centres)
    if size is not None:
        trend = trend.replace(size=_explained(size, trend, table, shares))
    chances = evidence.selection[1] if evidence.selection else None
    design = trend.design(table) * _of_size(trend, start.following)
    likelihood: Any = evidence.likelihood[:, None]
    if type(rows.noise) in (Normal, Exact) and link.limits is None:
        mixture = Mixture.on(mesh, link, point is not None)
        likelihood = NormalRow.of(mixture, *placed(whole, mesh.units)[:2], point)
    groups = Group(design, evidence.weights[:, None], likelihood, chances)
    start = start._replace(evidence=evidence, trend=trend, population=(table, shares))
    return _residuals(start, groups, table, jnp.ones_like(mesh.scale))


def _residuals(start: Residuals, group: Group, columns: Array, share: Array) -> Residuals:
    """Fit the trend, and move each row of the evidence, whose covariates are the `columns`."""
    mesh, evidence, trend, each_row = start.mesh, start.evidence, start.trend, group[2] is not None
    mixture = Mixture.on(mesh, trend.link, evidence.likelihood.shape[1] > len(mesh.nodes))
    shared = None if each_row else evidence.likelihood
    groups = Groups(mixture, group, shared, evidence.cost, mesh.unseen is not None)
    shape, coefficients, frame, converged = fitted_trend(trend, groups)
    factors = _of_size(trend, start.following ** (1 + each_row))
    trend = trend.replace(coefficients=coefficients * factors[:, None])
    # Without a point mass the null log odds are idle, and must stay 0.
    frame *= (factors[:, None] * np.array([1, 1, mixture.point], frame.dtype)).reshape(-1, 1)

    moves = trend.at(columns)
    moves = moves._replace(log_odds=moves.log_odds + shape[2])
    null = mean_null_share(evidence, moves)
    new = residual_mesh(mesh, working_masses(mixture.replace(point=False), shape, null), share)
    working, population = None, start.population
    if each_row:
        working = working_masses(Mixture.on(new, trend.link, mixture.point), shape, null)
    if group.chances is not None:
        # A row stands for all those like it that went unrecorded.
        sums = matmul(trend.design(columns), trend.coefficients)
        masses = jax.vmap(mixture.masses, (None, 0))(shape, sums)
        population = columns, population[1] / (jnp.sum(group.chances * masses, 1) + 1e-4)
    evidence = residual_evidence(evidence, moves, trend.link, mesh, new, working)
    check = start.check.require(converged, Status.NOT_CONVERGED)
    return Residuals(check, new, evidence, trend, share, shape[2] - logit(null), population, frame)


@compiled(lightly=True)
def of_population(fit: Any, residuals: Residuals, nodes: Array, size: Array) -> Any:
    """The fit of X, at the nodes of its own mesh, from a fit of E that has its `conditional`."""

    columns, weights = residuals.population

    def mixed() -> tuple[Any, Array]:
        return fit.conditional.mixed(fit.conditional.at(columns), weights, nodes)

    same = fit.pieces, fit.conditional.log_odds
    pieces, log_odds = jax.lax.cond(residuals.following > 0, mixed, lambda: same)
    rows = Population.of(residuals.trend, residuals.frame, columns, weights, size, residuals.odds)
    point = fit.point and fit.point._replace(log_odds=log_odds)
    uncertainty = fit.uncertainty.replace(population=rows)
    return fit.replace(pieces=pieces, point=point, uncertainty=uncertainty)


def with_conditional(fit: Any, residuals: Residuals) -> Any:
    """A fit of E that also holds the trend."""
    log_odds = fit.point.log_odds + residuals.odds if fit.point else np.zeros((), fit.dtype)
    return fit.replace(conditional=Conditional(residuals.trend, fit.pieces, log_odds))


def _of_size(trend: Trend, factor: Array) -> Array:
    """This factor for the size's columns of the design, and 1 for the others."""
    last = len(trend.owners) - 1 if trend.size else -1
    columns = np.append(np.arange(len(trend.owners)), np.repeat(trend.curved, len(KNOTS)))
    return jnp.where(columns == last, factor, 1)


def _explained(size: Size, trend: Trend, table: Array, shares: Array) -> Size:
    """The size, with its regression on the other covariates."""
    z = (table - trend.centres) / trend.scales
    root = whitening(matmul(z.T * shares, z) + 1e-3 * jnp.eye(z.shape[1], dtype=z.dtype))[-1]
    spread = trend.scales[-1] / root[-1]
    return size.replace(slopes=-root[:-1] * spread, spread=spread)
