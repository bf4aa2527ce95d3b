"""From rows to evidence: the steps that every likelihood fit starts with, and their sizes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled, may_need, overlapped
from jdeconv._base.isolation import isolated
from jdeconv._base.numerics import matmul, without_rounding
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import in_any_of_batch, is_known
from jdeconv._laws.families import Exact
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.evidence import Evidence
from jdeconv._likelihood.histogram import Histogram
from jdeconv._likelihood.lattice import Bins, Lattice
from jdeconv._likelihood.locating import located
from jdeconv._likelihood.mesh import COARSE, FINE, Mesh
from jdeconv._likelihood.pools import Pools
from jdeconv._likelihood.rounding import Rounding
from jdeconv._likelihood.support import Support
from jdeconv._rows.layout import Layout, check_rows
from jdeconv._rows.rows import Chunk, Rows
from jdeconv._summary.grid import checked_cells
from jdeconv._summary.plan import Plan, planned
from jdeconv._summary.summary import Summary

R = TypeVar("R", bound=Result)

_CELLS_A_NODE, _MOST_CELLS = 16, 2**15


class FirstPass(NamedTuple):
    layout: Layout
    histogram: Histogram
    rounding: Rounding
    #: The sd that a summary's grid has added to the rows.
    blur: Array


class Study(Result):
    """All that a likelihood fit needs to know about the rows."""

    layout: Layout
    lattice: Lattice
    evidence: Evidence
    support: Support
    #: The effective number of rows in a unit of weight.
    rows_a_weight: Array

    @property
    def mesh(self) -> Mesh:
        return self.lattice.mesh


def fit(
    estimate: Callable[..., R],
    data: Rows | Summary,
    support: Support,
    cells: Any,
    mesh: Any,
    *options: Any,
    sized: bool = False,
) -> R:
    """`estimate(study, data, *options)`. Where values are known, sizes that fall short are raised.

    If `sized`, the evidence knows the sizes of its rows' errors, where those differ.
    """
    if mesh not in (None, COARSE, FINE):
        raise ValueError(f"mesh must be {COARSE}, the limit of {FINE}, or None, but got {mesh!r}.")
    cells = min(checked_cells(cells, 1), _MOST_CELLS) if cells else 0

    def plan_for(cells: int, mesh: int) -> Plan:
        return Plan(max(cells, _CELLS_A_NODE * mesh), mesh=mesh)

    def finer(plan: Plan, status: Status, *_: float) -> Plan | None:
        if status == Status.GRID_TOO_COARSE and plan.cells < _MOST_CELLS:
            return plan_for(min(4 * plan.cells, _MOST_CELLS), plan.mesh)
        if status == Status.MESH_TOO_COARSE and not mesh:
            return plan_for(plan.cells, FINE)
        return None

    plan = plan_for(cells, mesh or COARSE)
    if not is_known(data, support, options):
        return _traced(estimate, sized, plan, data, support, *options)
    attempt = functools.partial(_attempt, estimate, sized)
    return planned(attempt, plan, finer, data, support, *options)


@jax.jit(static_argnums=(0, 1, 2))
def _traced(estimate: Any, sized: bool, plan: Plan, *arguments: Any) -> Any:
    """Under `jit`, the loop over a large batch is compiled once."""
    return isolated(functools.partial(_attempt, estimate, sized, plan), *arguments, batch=32)


def _attempt(
    estimate: Any, sized: bool, plan: Plan, data: Rows | Summary, support: Support, *options: Any
) -> Any:
    first_pass: Any = _from_rows if isinstance(data, Rows) else _from_summary
    changed, layout, histogram, blur = first_pass(data, plan.cells)
    if layout.check.ends_the_call:
        return Result(layout.check)
    rows, rounding = data if changed is None else changed, Rounding.none(histogram)
    if may_need(histogram.tied):
        rounding = _rounding(histogram)
    found = FirstPass(layout, histogram, rounding, blur)
    return _estimated(estimate, rows, found, support, plan.mesh, sized, options)


@overlapped("estimate", "cells", "sized")
def _estimated(
    estimate: Any,
    rows: Any,
    found: FirstPass,
    support: Support,
    cells: int,
    sized: bool,
    options: Any,
) -> Any:
    # Rows that share one error law are all in the histogram, whose shape is always the same.
    source = rows if rows.per_row else rows.noise
    # The chance of being recorded is not pooled by size.
    varied = any(map(jnp.ndim, rows.noise.size().values())) and not any(rows.noise.hides)
    return estimate(_study(source, found, support, cells, sized and varied), rows, *options)


@compiled(lightly=True)
def _rounding(histogram: Histogram) -> Rounding:
    return jax.lax.cond(in_any_of_batch(histogram.tied), Rounding.of, Rounding.none, histogram)


@compiled("cells", lightly=True)
def _from_rows(rows: Rows, cells: int) -> tuple[Rows | None, Layout, Histogram, float]:
    """The rows if they had to be `located`, their check and range, and their histogram."""
    layout, law = check_rows(rows), rows.noise
    if isinstance(law, Noise) and law.columns().keys() <= {"sd"}:
        return None, layout, Histogram.of(rows, layout, cells), 0.0
    rows = located(rows)
    centres = check_rows(rows.replace(w=rows.noise.centre, noise=Exact()))
    lost = centres.check.status == Status.W_NOT_FINITE
    check = layout.check.require(~lost, Status.IMPOSSIBLE, centres.check.record[1])
    layout = centres.replace(check=check.then(centres.check))
    return rows, layout, Histogram.of(rows, layout, cells), 0.0


@jax.jit(static_argnames="cells")
def _from_summary(summary: Summary, cells: int) -> tuple[Rows, Layout, Histogram, Array]:
    """The same for a summary's entries as rows with counts, and the sd of the blur in them."""
    axis, noise, (size, levels) = summary.grid.axis, summary.noise, summary.comb.shape
    w = axis.unfold(summary.grid.z)[:, None] * axis.step + axis.home + noise.mean
    noise = noise.replace(sd=jnp.tile(noise.sd, size) if levels > 1 else noise.sd[0])
    counts = summary.comb.ravel() * (summary.effective_size / summary.comb.sum())
    w, zero = jnp.broadcast_to(w, (size, levels)).ravel(), 0 * axis.offset
    rows = Rows(w, noise, None, None, jnp.int32(len(w)), axis.offset, zero, zero, counts)
    layout = check_rows(rows).replace(check=summary.check)
    histogram = Histogram.of(rows, layout, cells).replace(tied=jnp.asarray(True))
    return rows, layout, histogram, axis.step * (summary.grid.resolution.order / 12) ** 0.5


@compiled("cells", "sized", lightly=True)
def _study(rows: Any, found: FirstPass, support: Support, cells: int, sized: bool) -> Study:
    layout, histogram, rounding, blur = found
    if isinstance(rows, Rows) and isinstance(rows.noise, Noise):
        layout = _with_moving_sds(layout, rows.rows())
    units, weighed = histogram.units, layout
    if isinstance(rows, Noise):
        w, zero = histogram.x * units.unit + units.home + rows.mean, 0 * units.offset
        rows = Rows(w, rows, histogram.sharpened, None, len(w), zero, zero, zero)
        weighed = layout.replace(heaviest=histogram.size / histogram.total)
    law, rows_a_weight = rows.noise, histogram.size / histogram.total
    check = support.checked(layout.check, histogram)
    if not law.additive:
        support = support.within(law.law.support, law.ends)
    limits = support.limits(units) if any(support.bounded) or not law.additive else None
    mesh = Mesh.over(histogram, rounding, law, limits, cells)
    binned = isinstance(law, Noise)
    lattice = Bins.of(mesh, law, layout) if binned else Pools(mesh, not law.law.averages)
    evidence = lattice.replace(sized=sized).evidence(rows, weighed, rows_a_weight)
    check = _resolved(check, *jax.lax.stop_gradient((histogram, mesh)), blur / units.unit)
    return Study(check, layout, lattice, evidence, support, rows_a_weight)


def _with_moving_sds(layout: Layout, rows: Chunk) -> Layout:
    """The same range of sds, with derivatives, because the levels of the lattice follow it."""
    low = jnp.min(jnp.where(rows.present, rows.noise.sd, jnp.inf))
    high = jnp.max(jnp.where(rows.present, rows.noise.sd, 0))
    return layout.replace(
        sd_low=without_rounding(low, layout.sd_low), sd_high=without_rounding(high, layout.sd_high)
    )


def _resolved(check: Check, histogram: Histogram, mesh: Mesh, blur: Array) -> Check:
    """Fail unless the histogram, and the precision, can tell neighbouring nodes apart."""
    steps, cells = jnp.diff(mesh.nodes), jnp.diff(mesh.position(histogram.x))
    finest = len(histogram.x) >= _MOST_CELLS
    blurred = matmul(histogram.counts[1:], (cells > 0.7).astype(cells.dtype)) / histogram.size
    sharp = ((blurred < 0.01) | finest) & (2 * blur < steps.min())
    check = check.require(sharp, Status.GRID_TOO_COARSE)
    worst = jnp.argmin(steps / jnp.abs(mesh.nodes[1:]))
    far, step = mesh.nodes[1:][worst], steps[worst]
    enough = step > 4 * jnp.finfo(step.dtype).eps * jnp.abs(far)
    figures = mesh.units.value(far), step * mesh.units.unit
    return check.require(enough, Status.OFFSET_TOO_LARGE, *figures)
