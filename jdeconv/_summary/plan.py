"""The sizes that a fit needs, and the one loop that tries larger ones."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jdeconv._base.compilation import compiled, overlapped
from jdeconv._base.isolation import isolated
from jdeconv._base.numerics import is_double, power_of_two
from jdeconv._base.status import Result, Status
from jdeconv._base.tracing import concrete, is_known, is_traced
from jdeconv._laws.kernels import BandLimited, Kernel
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import CHUNK, Rows, make_rows
from jdeconv._summary.grid import MOST_ENTRIES, Resolution, checked_cells, most_cells
from jdeconv._summary.islands import find_islands, islands_if_stretched
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.summary import Summary, build_summary

R = TypeVar("R", bound=Result)

# Up to here, a finer grid is cheaper than the sort that finds gaps to shorten.
_BEFORE_ISLANDS = 2**14
_MOST_TRIES = 8
# Up to here, a sooner first call is worth the 0.2 ms that it adds to each later one.
_FEW_ROWS = 4096
_DEFAULT_KERNEL = BandLimited()


def data_of(w: Any, noise: Any, weights: Any) -> Rows | Summary:
    """The data of an estimator that takes either rows or their summary."""
    if not isinstance(w, RunningSummary):
        return make_rows(w, noise, weights)
    if noise is not None or weights is not None:
        raise TypeError("A summary already holds its noise and weights. Pass it alone.")
    return w.finished()


class Plan(NamedTuple):
    """The sizes of a fit: its grid's cells and error sizes, and the cells of a mesh for X."""

    cells: int
    levels: int = 1
    mesh: int = 0
    #: Where the grid lies.
    layout: Any = None


def planned(
    attempt: Callable[..., R],
    plan: Plan,
    finer: Callable[[Plan, Status, float, float], Plan | None] | None,
    *arguments: Any,
) -> R:
    """`attempt(plan, *arguments)`, whose steps are jitted, with every failure dealt with.

    Where a failure's values are known, `finer(plan, status, *its figures)` may answer it with
    another plan. A plain call raises the last failure, and a traced one returns it.
    """
    for _ in range(_MOST_TRIES):
        result = isolated(functools.partial(_with_sizes, attempt, plan), plan.layout, *arguments)
        found = result.check.read()
        if not (finer and found and found[0] and (revised := finer(plan, *found))):
            break
        plan = revised
    result.check.raise_if_failed(arguments)
    return result


def _with_sizes(attempt: Callable[..., R], plan: Plan, layout: Any, *arguments: Any) -> R:
    return attempt(plan._replace(layout=layout), *arguments)


def fit(
    estimate: Callable[..., R],
    data: Rows | Summary,
    *options: Any,
    cells: int | None = None,
    kernel: Kernel = _DEFAULT_KERNEL,
    detail: float = 1,
) -> R:
    """`estimate(summary, *options)`, on a grid that is refined for as long as it is too coarse.

    Under `jit` or `vmap` the grid has `cells` cells, or a number that suits the rows, the `kernel`
    and the `detail` wanted. With few rows, the `compiled` steps of `estimate` are compiled at the
    same time, so it must be the same function from call to call.
    """
    if isinstance(data, Summary):
        return planned(lambda _, *given: estimate(*given), Plan(0), None, data, *options)
    whole, double, detail = check_rows(data), is_double(data.dtype), detail * kernel.support
    blind = not is_known(whole.gap, data, options)
    levels = (64 if blind else 32) * (1 + double) if data.per_row else 1
    first = power_of_two(detail * _first_cells(data, blind))
    plan = Plan(checked_cells(cells, levels) if cells else first, levels, layout=whole)
    # A shortened gap must outlast the kernel's tail, to the precision at hand.
    room = 96.0 if kernel.rings or double else 12.0

    def attempt(plan: Plan, rows: Rows, *options: Any) -> R:
        resolution = _resolution(rows, plan.cells, plan.levels, not blind)
        if len(rows.w) > _FEW_ROWS:
            return estimate(build_summary(rows, plan.layout, resolution), *options)
        return _estimated(estimate, rows, plan.layout, resolution, options)

    tried = []

    def finer(last: Plan, status: Status, needed: float, gap: float) -> Plan | None:
        """The figures of a grid that is too coarse are the cells and gap that would have served."""
        if status != Status.GRID_TOO_COARSE:
            return None
        tried.append(last)
        split = last.layout is not whole
        if needed == 0:
            plan = last._replace(levels=160 * (1 + double))
        elif gap > float(concrete(last.layout.gap)) or (
            not split and 1.2 * needed > _BEFORE_ISLANDS
        ):
            # A gap asked for by an estimate that could not see the bulk is no guide.
            layout, scales = find_islands(data, whole, 256, room, 2 * gap if split else 0.0)
            needed = 8 * detail * float(concrete(scales))
            plan = last._replace(layout=layout, cells=_at_least(max(1024, needed), last.levels))
        else:
            if needed == math.inf:
                # Ties look like this on every grid, so the search soon gives up.
                needed = 4 * last.cells if len(tried) < 3 else 0
            plan = last._replace(cells=max(last.cells, _at_least(1.2 * needed, last.levels)))
        same = plan.layout is last.layout and plan[:2] == last[:2]
        return None if same or plan.cells * plan.levels > MOST_ENTRIES else plan

    if blind:
        plan = plan._replace(layout=islands_if_stretched(data, whole, 4, room, plan.cells / detail))
    return planned(attempt, plan, None if blind else finer, data, *options)


@compiled("resolution", lightly=True)
def _light_summary(rows: Rows, layout: Any, resolution: Resolution) -> Summary:
    return build_summary(rows, layout, resolution)


@overlapped("estimate", "resolution")
def _estimated(estimate: Any, rows: Rows, layout: Any, resolution: Resolution, options: Any) -> Any:
    return estimate(_light_summary(rows, layout, resolution), *options)


def _at_least(cells: float, levels: int) -> int:
    """Enough cells, within the limits. Only powers of 4 are used, for each size is compiled."""
    most = most_cells(levels)
    return min(power_of_two(math.sqrt(min(cells, most))) ** 2, most)


def _first_cells(sample: Rows, blind: bool) -> int:
    """Enough for most data. With no second try, enough for skewed and heavy-tailed data too."""
    rows = len(sample.w)
    if not blind:
        return 256 if rows <= 1024 else 1024
    # Known data is summarised once, however many bandwidths are mapped over.
    if rows <= 256 and is_traced(sample.w):
        return 256
    return 1024 if rows <= 4096 else 4096 if rows <= 65536 else 16384


def _resolution(sample: Rows, cells: int, levels: int, refinable: bool) -> Resolution:
    many = len(sample.w) > max(2 * CHUNK, 4 * cells * levels)
    order, refine = (8, 3) if is_double(sample.dtype) else (4, 3) if many else (8, 1)
    return Resolution(cells, levels, order, refine, refinable)
