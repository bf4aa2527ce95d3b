"""Summaries on a grid that is fixed in advance, so that those of separate chunks add up."""

import functools
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import require_unit, scalar
from jdeconv._base.metadata import unit_of
from jdeconv._base.numerics import is_double
from jdeconv._base.pytree import static
from jdeconv._base.status import Result, Status
from jdeconv._base.tracing import is_traced
from jdeconv._laws.noise import Noise
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Chunk, Rows, make_rows
from jdeconv._summary.grid import Resolution, checked_cells
from jdeconv._summary.summary import Summary, build_summary


class RunningSummary(Result):
    """What `summarize` returns. `a + b` merges two, and its size never changes."""

    summary: Summary
    #: The numbers of rows inside and outside the bounds.
    counts: Array
    #: What rounding has lost from the comb, the squares and the counts. With it, float32 sums do
    #: not drift however many chunks are added.
    lost: tuple[Array, Array, Array]
    #: The logarithm of the weight that the comb counts as 1.
    log_unit: Array
    #: −min and max of the rows.
    extremes: Array
    bounds: tuple[float, float] = static()

    @property
    def rows(self) -> int:
        """The number of rows summarised."""
        return int(self.counts[0]) + int(self.lost[2][0])

    @property
    def outside(self) -> int:
        """The number of rows left out because they lay outside the bounds."""
        return int(self.counts[1]) + int(self.lost[2][1])

    def __add__(self, other: "RunningSummary") -> "RunningSummary":
        if not isinstance(other, RunningSummary):
            return NotImplemented
        require_unit(other.check.unit, "The second summary", self.check.unit)
        require_unit(self.check.unit, "The first summary", other.check.unit)
        if _signature(self) != _signature(other):
            raise ValueError(
                "These summaries do not match. Both need the same bounds, cells, precision and "
                f"kind of error law, but got {_described(self)} and {_described(other)}."
            )
        merged = _merged(self, other)
        merged.check.raise_if_failed(merged)
        return merged

    def __radd__(self, other: Any) -> "RunningSummary":
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def finished(self) -> Summary:
        """The summary for an estimator, which needs more rows than a chunk does."""
        if not is_traced(self) and self.outside:
            warnings.warn(
                f"{self.outside:,} rows lay outside the summary's bounds {self.bounds}. "
                f"The fit describes the other {self.rows:,}.",
                stacklevel=5,
            )
        return _finished(self)


def summarize(
    w: Any, noise: Noise, *, bounds: Any, weights: Any = None, cells: int | None = None
) -> RunningSummary:
    """Reduce a chunk of rows to a summary of fixed size, which merges with others by `+`.

    `jd.kde`, `jd.minimum_contrast`, `jd.density` and the density criteria fit from the result.

    Args:
        w: The measurements. A chunk may be empty.
        noise: The law of U: the same in every chunk, or with one sd a row in every chunk.
        bounds: Numbers (low, high) between which w lies. Rows outside are counted in `outside`,
            and left out.
        weights: Sampling weights, on one scale in all chunks.
        cells: The size of the grid, which should exceed high − low over the bandwidth. The
            default is 16384, or 4096 with one sd a row.

    >>> import numpy as np, jdeconv as jd
    >>> chunks = np.random.default_rng(0).normal(size=(4, 1000))
    >>> total = sum(jd.summarize(w, jd.noise.Normal(sd=0.3), bounds=(-8, 8)) for w in chunks)
    >>> print(total.rows, f"{jd.kde(total).cdf(0.0):.1f}")
    4000 0.5
    """
    low, high = (float(scalar(bound, "bounds", float, unit_of(w))) for bound in bounds)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"bounds must be finite, with low < high, but got {bounds}.")
    sample = make_rows(w, noise, weights, offset=low / 2 + high / 2)
    double = is_double(sample.dtype)
    levels = 160 * (1 + double) if sample.per_row else 1
    cells = checked_cells(cells or (4096 if sample.per_row else 16384), levels)
    order, refine = (8, 3) if double else (8, 1) if sample.per_row else (4, 3)
    ends = (np.array([low, high]) - float(sample.offset)).astype(sample.dtype)
    result = _summarize(sample, ends, (low, high), Resolution(cells, levels, order, refine))
    result.check.raise_if_failed(result)
    return result


@functools.partial(jax.jit, static_argnames=("bounds", "resolution"))
def _summarize(
    sample: Rows, ends: Array, bounds: tuple[float, float], resolution: Resolution
) -> RunningSummary:
    seen = check_rows(sample, partial=True)
    if not sample.per_row:
        ends = jax.lax.stop_gradient(ends - sample.noise.mean)
    zero, empty = jnp.zeros_like(seen.heaviest), seen.heaviest <= 0
    heaviest = jnp.where(empty, 1, seen.heaviest)
    layout = seen.replace(lows=ends[:1], highs=ends[1:], home=ends[0])
    layout = layout.replace(sd_low=zero, sd_high=zero + jnp.inf, heaviest=heaviest)

    def inside(rows: Chunk) -> Array:
        return (rows.unbiased >= ends[0]) & (rows.unbiased <= ends[1])

    def count(rows: Chunk) -> Array:
        return jnp.stack([jnp.sum(rows.present & side) for side in (inside(rows), ~inside(rows))])

    summary = build_summary(sample, layout, resolution, bounded=True)
    exact = sample.fold(count)
    counts = exact.astype(sample.dtype)
    lost = (exact - counts.astype(exact.dtype)).astype(sample.dtype)
    return RunningSummary(
        summary.check.counting(counts[0]),
        summary,
        counts,
        (jnp.zeros_like(summary.comb), jnp.zeros_like(summary.squares), lost),
        jnp.where(empty, -1e30, sample.log_unit + jnp.log(heaviest)),
        jnp.stack([-seen.lows[0], seen.highs[0]]),
        bounds,
    )


@jax.jit
def _merged(a: RunningSummary, b: RunningSummary) -> RunningSummary:
    log_unit = jnp.maximum(a.log_unit, b.log_unit)

    def rescaled(part: RunningSummary) -> tuple[list[Array], list[Array]]:
        scale = jnp.exp(part.log_unit - log_unit)
        scales, sums = (
            (scale, scale**2, jnp.ones_like(scale)),
            (part.summary.comb, part.summary.squares, part.counts),
        )
        return list(map(jnp.multiply, sums, scales)), list(map(jnp.multiply, part.lost, scales))

    (comb, squares, counts), lost = zip(*map(_add, *rescaled(a), *rescaled(b)), strict=True)
    laws = (jax.tree.leaves(part.summary.noise) for part in (a, b))
    same = jnp.array([jnp.allclose(x, y, 1e-6, 0) for x, y in zip(*laws, strict=True)]).all()
    check = a.check.then(b.check).counting(counts[0]).require(same, Status.MISMATCH)
    summary = a.summary.replace(comb=comb, squares=squares)
    extremes = jnp.maximum(a.extremes, b.extremes)
    return RunningSummary(check, summary, counts, lost, log_unit, extremes, a.bounds)


def _add(a: Array, a_lost: Array, b: Array, b_lost: Array) -> tuple[Array, Array]:
    """Add two numbers that are each held as a pair, by Knuth's error-free sum."""
    total = a + b
    from_b = total - a
    lost = (a - (total - from_b)) + (b - from_b) + a_lost + b_lost
    rounded = total + lost
    return rounded, lost - (rounded - total)


@jax.jit
def _finished(running: RunningSummary) -> Summary:
    rows, (low, high) = running.counts[0], running.extremes * np.array([-1, 1], np.float32)
    check = running.check.require(rows >= 2, Status.TOO_FEW_ROWS, rows, 2)
    check = check.require(high > low, Status.CONSTANT, low + running.summary.grid.axis.offset)
    return running.summary.replace(check=check)


def _signature(running: RunningSummary) -> tuple[Any, ...]:
    return jax.tree.structure(running), running.summary.dtype


def _described(running: RunningSummary) -> str:
    summary = running.summary
    sizes = "one sd a row" if summary.grid.resolution.levels > 1 else "one sd"
    law = f"{type(summary.noise).__name__} with {sizes}"
    return f"({running.bounds}, {summary.grid.resolution.cells}, {summary.dtype}, {law})"
