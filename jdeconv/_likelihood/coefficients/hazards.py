"""Proportional hazards as one more family.

    hazard(t | x, z) = m(t) h(t) exp(η)

h is the baseline of the naive Cox fit, with its jumps, and m is a smooth multiplier that is fitted
with the coefficients. Given m, a row is a Poisson count. With no error m is 1, and the fit is
Cox's, with Efron's rule for ties.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Status
from jdeconv._likelihood.coefficients.families import Poisson
from jdeconv._likelihood.coefficients.search import Quadratic, Solution, solved
from jdeconv._likelihood.coefficients.table import Table

# m is linear between so many knots, and its log changes by about _STEP from one to the next.
_KNOTS, _STEP = 8, 1.0


class Partial(Pytree):
    """Cox's partial likelihood, for rows in order of time."""

    design: Array
    weights: Array
    events: Array
    #: The first row that has each row's time, and the one after the last.
    first: Array
    after: Array

    @property
    def size(self) -> Array:
        return self.weights.sum()

    def jumps(self, beta: Array) -> tuple[Array, Array, Array]:
        """Each event's weight, the sum at risk, and the share of its ties that has left it."""
        risks = self.weights * jnp.exp(matmul(self.design, beta))
        ahead, dying = (
            jnp.pad(jax.lax.cumsum(x, reverse=True), (0, 1)) for x in (risks, risks * self.events)
        )
        before = jnp.pad(jnp.cumsum(self.events), (1, 0))
        ties = jnp.maximum(before[self.after] - before[self.first], 1).astype(beta.dtype)
        gone = self.events * (before[:-1] - before[self.first]) / ties
        shared = jax.ops.segment_sum(self.weights * self.events, self.first, len(risks))
        at_risk = ahead[self.first] - gone * (dying[self.first] - dying[self.after])
        return self.events * shared[self.first] / ties, jnp.where(self.events, at_risk, 1), gone

    def value(self, beta: Array) -> Array:
        weights, at_risk, _ = self.jumps(beta)
        own = self.weights * self.events * matmul(self.design, beta)
        return jnp.sum(weights * jnp.log(at_risk / self.size) - own)

    def gradient(self, beta: Array) -> Array:
        return jax.grad(self.value)(beta)

    def quadratic(self, beta: Array, searching: bool = False) -> Quadratic:
        hessian = jax.hessian(self.value)(beta)
        metric = hessian + 1e-3 * jnp.eye(len(beta), dtype=beta.dtype)
        return Quadratic(*jax.value_and_grad(self.value)(beta), hessian, metric)

    def scores(self, beta: Array) -> Array:
        """Each row's pull on the coefficients, for a unit of its weight."""

        def by_weight(beta: Array) -> Array:
            return jax.grad(lambda v: -self.replace(weights=v).value(beta))(self.weights)

        return jax.jacfwd(by_weight)(beta)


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
        problem = Partial(design[order], table.weights[order], events[order], *_runs(times))
        found = solved(problem, jnp.zeros(design.shape[1], dtype))
        check = check.require(found.converged > 0, Status.SEPARATED)
        weights, at_risk, gone = problem.jumps(found.theta)

        def so_far(values: Array) -> tuple[Array, Array]:
            """The sums before each row's time, and up to it."""
            totals = jnp.cumsum(jnp.concatenate([0 * values[:1], values]), 0)
            return totals[problem.first], totals[problem.after]

        # The knots are closest among the first events and the last, where m changes fastest.
        share = sum(so_far(weights)) / (2 * weights.sum())
        position = (_KNOTS - 1) * (2 * share - share**2 * (3 - 2 * share))
        hats = jax.nn.relu(1 - jnp.abs(position[:, None] - np.arange(_KNOTS, dtype=dtype)))
        steps = hats * (weights / at_risk)[:, None]
        before, spared = so_far(steps * gone[:, None])
        exposures = so_far(steps)[1] - problem.events[:, None] * (spared - before)
        hats, exposures, scores = (
            jnp.zeros_like(x).at[order].set(x, unique_indices=True)
            for x in (hats, jax.nn.relu(exposures), problem.scores(found.theta))
        )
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
