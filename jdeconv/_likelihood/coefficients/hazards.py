"""Proportional hazards as one more family.

    hazard(t | x, z) = m(t) h(t) exp(η)

h is the baseline of the naive Cox fit, with its jumps, and m is a smooth multiplier that is fitted
with the coefficients. Given m, a row is a Poisson count. With no error m is 1, and the fit is
Cox's, with Efron's rule for ties.
"""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Status
from jdeconv._likelihood.coefficients.families import Poisson
from jdeconv._likelihood.coefficients.points import Hint
from jdeconv._likelihood.coefficients.search import Quadratic, Solution, solved
from jdeconv._likelihood.coefficients.table import Table

# m is linear between so many knots, and its log changes by about _STEP from one to the next.
_KNOTS, _STEP = 8, 1.0


class Jumps(NamedTuple):
    """Each row's relative risk. Then at each event, the sum of the risks, and the mean row."""

    risks: Array
    at_risk: Array
    means: Array


class Partial(Pytree):
    """Cox's partial likelihood, for rows in order of time."""

    design: Array
    weights: Array
    events: Array
    #: The first row that has each row's time, and the one after the last.
    first: Array
    after: Array
    #: For each event, the mean weight of its ties, and the share of them that has gone before it.
    shares: Array
    gone: Array

    @classmethod
    def of(cls, design: Array, weights: Array, events: Array, times: Array) -> Self:
        (first, after), before = _runs(times), jnp.pad(jnp.cumsum(events), (1, 0))
        ties = jnp.maximum(before[after] - before[first], 1).astype(weights.dtype)
        shares = _among_ties(weights, events, first)[:, 0]
        gone = events * (before[:-1] - before[first]) / ties
        return cls(design, weights, events, first, after, shares, gone)

    @property
    def size(self) -> Array:
        return self.weights.sum()

    def jumps(self, beta: Array) -> Jumps:
        risks = jnp.exp(matmul(self.design, beta))
        terms = jnp.column_stack([jnp.ones_like(risks), self.design])
        terms = jnp.stack([terms, terms * self.events[:, None]]) * (self.weights * risks)[:, None]
        ahead, dying = jnp.pad(jax.lax.cumsum(terms, 1, reverse=True), ((0, 0), (0, 1), (0, 0)))
        sums = ahead[self.first] - self.gone[:, None] * (dying[self.first] - dying[self.after])
        at_risk = jnp.where(self.events, sums[:, 0], 1)
        return Jumps(risks, at_risk, sums[:, 1:] / at_risk[:, None])

    def exposures(self, jumps: Jumps, factors: Array) -> Array:
        """The baseline's jumps that each row lived through, times each column of factors."""
        steps = factors * (self.shares / jumps.at_risk)[:, None]
        steps = jnp.stack([steps, steps * self.gone[:, None]])
        totals, spared = jnp.cumsum(jnp.pad(steps, ((0, 0), (1, 0), (0, 0))), 1)
        return totals[self.after] - self.events[:, None] * (spared[self.after] - spared[self.first])

    def gradient(self, beta: Array) -> Array:
        return self.quadratic(beta).gradient

    def quadratic(self, beta: Array, searching: bool = False) -> Quadratic:
        jumps, design, observed = self.jumps(beta), self.design, self.weights * self.events
        value = self.shares * jnp.log(jumps.at_risk / self.size) - observed * matmul(design, beta)
        gradient = self.shares[:, None] * jumps.means - observed[:, None] * design
        expected = self.weights * jumps.risks * self.exposures(jumps, jnp.ones_like(beta[:1]))[:, 0]
        hessian = matmul(design.T * expected, design)
        hessian -= matmul(jumps.means.T * self.shares, jumps.means)
        metric = hessian + 1e-3 * jnp.eye(len(beta), dtype=beta.dtype)
        return Quadratic(value.sum(), gradient.sum(0), hessian, metric)


def _among_ties(values: Array, events: Array, first: Array) -> Array:
    """For each event, the mean of these columns over the events that are tied with it."""
    counted = jnp.column_stack([jnp.ones_like(first), values]) * events[:, None]
    sums = jax.ops.segment_sum(counted, first, len(first))[first]
    return events[:, None] * sums[:, 1:] / jnp.maximum(sums[:, :1], 1)


class Hazards(Poisson):
    """y is 1 for an event. After the coefficients, θ has log m at all knots but the first."""

    name: ClassVar[str] = "cox"
    ratio: ClassVar[str] = "hazard ratio"
    #: The naive partial likelihood's maximum, and each row's score there.
    partial: Solution | None = None
    scores: Any = None

    def possible(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def prepared(self, table: Table, y_offset: Array, check: Check) -> tuple[Self, Table, Check]:
        _, table, check = super().prepared(table, y_offset, check)
        outcome, dtype = table.outcome, table.z.dtype
        times, order = jax.lax.sort_key_val(
            jax.lax.stop_gradient(outcome["time"]), jnp.arange(len(table.z))
        )
        design = jnp.column_stack([table.places, table.z[:, 1:]])
        events = ((outcome["y"] == 1) & (table.weights > 0)).astype(jnp.int32)
        problem = Partial.of(design[order], table.weights[order], events[order], times)
        found = solved(problem, jnp.zeros(design.shape[1], dtype))
        check = check.require(found.converged > 0, Status.SEPARATED)

        # The knots are closest among the first events and the last, where m changes fastest.
        so_far = jnp.pad(jnp.cumsum(problem.shares), (1, 0))
        share = (so_far[problem.first] + so_far[problem.after]) / (2 * so_far[-1])
        position = (_KNOTS - 1) * (2 * share - share**2 * (3 - 2 * share))
        hats = jax.nn.relu(1 - jnp.abs(position[:, None] - np.arange(_KNOTS, dtype=dtype)))
        jumps, design = problem.jumps(found.theta), problem.design
        sums = problem.exposures(jumps, jnp.hstack([hats, jumps.means]))
        exposures, means = jnp.split(sums, [_KNOTS], 1)
        # Each row's pull on the coefficients, for a unit of its weight.
        scores = problem.events[:, None] * design
        scores -= _among_ties(jumps.means, problem.events, problem.first)
        scores -= jumps.risks[:, None] * (exposures.sum(1, keepdims=True) * design - means)
        columns = jnp.hstack([hats, jax.nn.relu(exposures), scores])
        columns = jnp.zeros_like(columns).at[order].set(columns, unique_indices=True)
        hats, exposures, scores = jnp.split(columns, [_KNOTS, 2 * _KNOTS], 1)
        table = table.replace(outcome=outcome | {"hats": hats, "exposures": exposures})
        return self.replace(partial=found, scores=scores), table, check

    def start(self, table: Table) -> Array:
        assert self.partial is not None
        return jnp.pad(jnp.insert(self.partial.theta, 1, 0), (0, _KNOTS - 1))

    def indices(self, theta: Array, rows: Table) -> list[Array]:
        slope, level = super().indices(theta, rows)
        return [slope, level + _log_sum(theta, rows.outcome["exposures"])]

    def outside(self, theta: Array, rows: Table) -> Array:
        hats, exposures = (_log_sum(theta, rows.outcome[name]) for name in ("hats", "exposures"))
        return rows.outcome["y"] * (hats - exposures)

    def hint(self, outcome: Any, *indices: Array) -> Hint:
        # The factor of an event is lopsided, and hardly narrower than the window.
        (slope, level), precision = indices, outcome["y"] / 4
        return Hint(-precision * slope * level, precision * slope**2)

    @property
    def by_means(self) -> bool:
        return False

    def penalty(self, theta: Array, blur: Array) -> Array:
        return jnp.sum(jnp.diff(_log_multipliers(theta)) ** 2) / (2 * _STEP**2)


def _log_multipliers(theta: Array) -> Array:
    return jnp.pad(theta[1 - _KNOTS :], (1, 0))


def _log_sum(theta: Array, parts: Array) -> Array:
    # A row that leaves before the first event has no exposure.
    return jnp.log(matmul(parts, jnp.exp(_log_multipliers(theta))) + 1e-12)


def _runs(values: Array) -> tuple[Array, Array]:
    """Where each sorted value's run of ties starts, and where the next run does."""
    places, changes = jnp.arange(len(values)), values[1:] != values[:-1]
    first = jax.lax.cummax(jnp.where(jnp.append(True, changes), places, 0))
    ends = jnp.where(jnp.append(changes, True), places + 1, len(values))
    return first, jax.lax.cummin(ends, reverse=True)
