"""Running an estimator on a grid that is fine enough for the data."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from jdeconv._base.isolation import isolated
from jdeconv._base.numerics import is_double, power_of_two
from jdeconv._base.status import Result, Status, concrete, is_traced
from jdeconv._laws.kernels import BandLimited, Kernel
from jdeconv._rows.layout import Layout, check_rows
from jdeconv._rows.rows import CHUNK, Rows, make_rows
from jdeconv._summary.grid import MOST_ENTRIES, Resolution, checked_cells, most_cells
from jdeconv._summary.islands import find_islands, islands_if_stretched
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.summary import Summary, build_summary

R = TypeVar("R", bound=Result)

# Up to here, a finer grid is cheaper than the sort that finds gaps to shorten.
_CELLS_BEFORE_ISLANDS = 2**14
_DEFAULT_KERNEL = BandLimited()


def data_of(w: Any, noise: Any, weights: Any) -> Rows | Summary:
    """The data of an estimator that takes either rows or their summary."""
    if not isinstance(w, RunningSummary):
        return make_rows(w, noise, weights)
    if noise is not None or weights is not None:
        raise TypeError("A summary already holds its noise and weights. Pass it alone.")
    return w.finished()


def fit(
    estimate: Callable[..., R],
    data: Rows | Summary,
    *options: Any,
    cells: int | None = None,
    kernel: Kernel = _DEFAULT_KERNEL,
    detail: float = 1,
) -> R:
    """`estimate(summary, *options)`, whose steps are jitted, with every failure dealt with.

    Where values are known, the grid is refined for as long as the estimate finds it too coarse,
    and a plain call raises any other failure. Under `jit` or `vmap` the grid has `cells` cells, or
    a number that suits the rows, the `kernel` and the `detail` wanted.
    """
    traced = [
        leaf for leaf in jax.tree.leaves((data, options)) if isinstance(leaf, jax.core.Tracer)
    ]
    if isinstance(data, Summary):
        result = isolated(estimate, data, *options)
    else:
        result = _on_grids(estimate, data, options, traced, cells, kernel, detail * kernel.support)
    if not traced:
        result.check.raise_if_failed()
    return result


class _Plan(NamedTuple):
    """Where a grid lies, and its numbers of cells and of error sizes."""

    layout: Layout
    cells: int
    levels: int


def _on_grids(
    estimate: Callable[..., R],
    sample: Rows,
    options: tuple[Any, ...],
    traced: list[Any],
    cells: int | None,
    kernel: Kernel,
    detail: float,
) -> R:
    whole, double = check_rows(sample), is_double(sample.dtype)
    blind = any(concrete(leaf) is None for leaf in (whole.gap, *traced))
    levels = (64 if blind else 32) * (1 + double) if sample.per_row else 1
    first = power_of_two(detail * _first_cells(sample, blind))
    plan = _Plan(whole, checked_cells(cells, levels) if cells else first, levels)
    # A shortened gap must outlast the kernel's tail, to the precision at hand.
    room = 96.0 if kernel.rings or double else 12.0

    def run(plan: _Plan) -> R:
        attempt = functools.partial(_attempt, estimate, _resolution(sample, *plan[1:]))
        return (isolated if traced else operator.call)(attempt, sample, plan.layout, *options)

    def finer(plan: _Plan, needed: float, gap: float, tries: int) -> _Plan:
        """The answer to a failure's figures: the cells and the gap that would have served."""
        split = plan.layout is not whole
        if needed == 0:
            return plan._replace(levels=160 * (1 + double))
        if gap > float(concrete(plan.layout.gap)) or (not split and needed > _CELLS_BEFORE_ISLANDS):
            # A gap asked for by an estimate that could not see the bulk is no guide.
            layout, scale = find_islands(sample, whole, 256, room, 2 * gap if split else 0.0)
            needed = 8 * detail * float(concrete(layout.length) / concrete(scale))
            return _Plan(layout, _at_least(max(1024, needed), plan.levels), plan.levels)
        if needed == math.inf:
            # Ties look like this on every grid, so the search soon gives up.
            needed = 4 * plan.cells if tries < 3 else 0
        return plan._replace(cells=max(plan.cells, _at_least(1.2 * needed, plan.levels)))

    if blind:
        layout = islands_if_stretched(sample, whole, 4, room, plan.cells / detail)
        return run(plan._replace(layout=layout))
    for tries in range(1, 9):
        result = run(plan)
        found = result.check.read()
        if found is None or found[0] != Status.GRID_TOO_COARSE:
            break
        last, plan = plan, finer(plan, *found[1:], tries)
        same = plan.layout is last.layout and plan[1:] == last[1:]
        if same or plan.cells * plan.levels > MOST_ENTRIES:
            break
    return result


def _at_least(cells: float, levels: int) -> int:
    """Enough cells, within the limits. Only powers of 4 are used, for each size is compiled."""
    most = most_cells(levels)
    return min(power_of_two(math.sqrt(min(cells, most))) ** 2, most)


def _attempt(
    estimate: Callable[..., R],
    resolution: Resolution,
    sample: Rows,
    layout: Layout,
    *options: Any,
) -> R:
    return estimate(build_summary(sample, layout, resolution), *options)


def _first_cells(sample: Rows, blind: bool) -> int:
    """Enough for most data. With no second try, enough for skewed and heavy-tailed data too."""
    rows = len(sample.w)
    if not blind:
        return 256 if rows <= 1024 else 1024
    # Known data is summarised once, however many bandwidths are mapped over.
    if rows <= 256 and is_traced(sample.w):
        return 256
    return 1024 if rows <= 4096 else 4096 if rows <= 65536 else 16384


def _resolution(sample: Rows, cells: int, levels: int) -> Resolution:
    if is_double(sample.dtype):
        return Resolution(cells, levels, order=8, refine=3)
    if len(sample.w) > max(2 * CHUNK, 4 * cells * levels):
        return Resolution(cells, levels, order=4, refine=3)
    return Resolution(cells, levels, order=8, refine=1)
