"""Finding the long empty gaps between rows, which the grid shortens."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import sort_key
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Rows

_MOST_SORTED, _BUCKET_BITS = 2**17, 16

#: Rising values of W, the empty length after each, and a function from ranks to values.
Order = tuple[Array, Array, Callable[[Array], Array]]


@functools.partial(jax.jit, static_argnames="islands")
def find_islands(
    sample: Rows, layout: Layout, islands: int, room: float, least_gap: float
) -> tuple[Layout, Array]:
    """Split the rows at their widest gaps. Also returns the length left, in scales.

    The scale is that of their densest part. Gaps keep `room` times it, and at least `least_gap`.
    """
    rows = jax.lax.stop_gradient(sample).rows()
    present, sd_high = rows.present, layout.sd_high
    if sample.per_row:
        # A row this vague changes no estimate, but its W can lie anywhere.
        rows = rows.keep(present)
        v, length = rows.weights / layout.heaviest, layout.length
        z = (
            rows.unbiased - rows.unbiased[jnp.argmax(v / (1e-9 + rows.noise.sd / length))]
        ) / length
        v *= trust_by_size(v, v * z, v * z**2, rows.noise.sd / length)
        deviation = length * jnp.sqrt(jnp.sum(v * z**2) / v.sum())
        present &= ~(rows.noise.sd > jnp.maximum(100 * deviation, 100 * layout.sd_low))
        sd_high = jnp.max(jnp.where(present, rows.noise.sd, 0))

    in_order = _sorted if len(present) <= _MOST_SORTED else _bucketed
    count, (w, steps, ranked) = jnp.sum(present), in_order(rows.unbiased, present)

    # The narrowest of several equal shares of the rows. Ties have no width, and are passed over.
    share = jnp.maximum(count // 16, jnp.clip(count // 2, 1, 24))
    firsts = (jnp.arange(32) / 31 * (count - 1 - share)).astype(int)
    widths = ranked(firsts + share) - ranked(firsts)
    narrowest = jnp.min(jnp.where(widths > 0, widths, w[-1] - w[0]))
    scale = 0.5 * count / share * narrowest

    steps = jnp.pad(steps, (0, max(0, islands - len(w))))
    before = jnp.minimum(jnp.sort(jax.lax.top_k(steps, islands - 1)[1]), len(w) - 1)
    lows = jnp.concatenate([w[:1], w[jnp.minimum(before + 1, len(w) - 1)]])
    highs = jnp.concatenate([w[before], w[-1:]])
    gap = jnp.maximum(room * jnp.maximum(scale, layout.sd_low), jnp.maximum(4 * sd_high, least_gap))
    found = {"lows": lows, "highs": highs, "home": ranked(count // 2), "gap": gap.astype(w.dtype)}
    layout = layout.replace(**found, sd_high=sd_high)
    return layout, layout.length / scale


@functools.partial(jax.jit, static_argnames="islands")
def islands_if_stretched(
    sample: Rows, layout: Layout, islands: int, room: float, cells: int
) -> Layout:
    """Find islands only if a few far rows stretch the range, for they cost a sort."""
    sample = jax.lax.stop_gradient(sample)
    low, length = layout.lows[0], layout.length

    def total(measure: Any) -> Array:
        return sample.fold(lambda r: jnp.where(r.present, measure(r.unbiased - low), 0).sum())

    count = total(jnp.ones_like)
    mean = total(lambda w: w) / count
    stretched = length > cells / 16 * total(lambda w: jnp.abs(w - mean)) / count
    stretched |= layout.sd_high > length
    whole = layout.replace(
        lows=jnp.full(islands, layout.highs[0]).at[0].set(low),
        highs=jnp.full(islands, layout.highs[0]),
    )
    # Under vmap, `cond` would always sort. A loop of at most one step sorts only if it must.
    return jax.lax.while_loop(
        lambda state: state[0],
        lambda state: (
            ~state[0],
            find_islands(_after(state[0], sample), layout, islands, room, 0)[0],
        ),
        (stretched & layout.check.ok, whole),
    )[1]


def _after(flag: Array, sample: Rows) -> Rows:
    """Tie the sample to the loop's state, so that the compiler cannot hoist the sort out."""
    return sample.replace(count=jnp.where(flag, sample.count, 0))


def _sorted(w: Array, present: Array) -> Order:
    keys = jax.lax.sort(sort_key(jnp.where(present, w, jnp.inf)), is_stable=False)
    w = sort_key(keys).view(w.dtype)
    w = jnp.minimum(w, w[jnp.sum(present) - 1])
    return w, jnp.diff(w), w.__getitem__


def _bucketed(w: Array, present: Array) -> Order:
    """The ends of buckets that widen away from the bulk. They hide only gaps that are under 1% of
    their distance from it, and need no sort."""
    some = jnp.where(present, w, jnp.nan)[:: len(w) // 254]
    centre = jnp.where(jnp.isnan(some).all(), w[jnp.argmax(present)], jnp.nanmedian(some))
    size, keys = 2**_BUCKET_BITS, sort_key((w - centre).astype(jnp.float32))
    bucket = jnp.where(present, (keys >> (32 - _BUCKET_BITS)) + size // 2, size)
    counts = jax.ops.segment_sum(jnp.ones_like(bucket), bucket, size)
    lows, highs = (end(w, bucket, size) for end in (jax.ops.segment_min, jax.ops.segment_max))

    ends = jnp.stack([jnp.where(counts > 0, lows, -jnp.inf), highs], 1).ravel()
    ends = jnp.maximum(jax.lax.cummax(ends), lows.min())
    after = jnp.cumsum(counts)

    def ranked(rank: Array) -> Array:
        k = jnp.searchsorted(after, rank, side="right")
        share = (after[k] - 1 - rank) / jnp.maximum(counts[k] - 1, 1)
        return highs[k] - (highs[k] - lows[k]) * share.astype(w.dtype)

    # The stretch inside a bucket is not empty, and is never cut.
    return ends, jnp.diff(ends).at[::2].set(-1), ranked


def trust_by_size(weight: Array, first: Array, second: Array, sd: Array) -> Array:
    """How much each group of rows says about the spread of X, given its error size.

    The groups have these sums of v, vW and vW². The factor is the inverse variance of a squared
    deviation, (s² + sd²)⁻², where s² is the variance of W under the same factors.
    """

    def step(_: int, trust: Array) -> Array:
        total = jnp.sum(trust * weight)
        square = jnp.sum(trust * second) / total
        variance = square - (jnp.sum(trust * first) / total) ** 2
        variance = jnp.maximum(variance, 1e-6 * square + jnp.finfo(sd.dtype).tiny)
        return (variance / (variance + sd**2)) ** 2

    return jax.lax.fori_loop(0, 14, step, jnp.ones_like(weight))
