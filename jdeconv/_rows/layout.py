"""A first look at the rows: whether they are valid, and where they lie."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import is_double, sort_key
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Status
from jdeconv._rows.rows import Chunk, Rows


class Layout(Pytree):
    """The intervals, or islands, that hold all the rows, and the range of their error sizes.

    On the grid, a stretch between islands is shortened to `gap`. That is how a far outlier, a
    heavy tail or a distant cluster is kept without making the cells wider.
    """

    check: Check
    lows: Array
    highs: Array
    #: A value in the bulk, from which the others are measured so that it keeps its digits.
    home: Array
    gap: Array
    sd_low: Array
    sd_high: Array
    heaviest: Array

    @property
    def gaps(self) -> Array:
        """The length that the grid gives to each stretch between islands."""
        return jnp.minimum(self.lows[1:] - self.highs[:-1], self.gap)

    @property
    def length(self) -> Array:
        """The length that the grid must cover."""
        return jnp.sum(self.highs - self.lows) + jnp.sum(self.gaps)


@functools.partial(jax.jit, static_argnames="partial")
def check_rows(sample: Rows, partial: bool = False) -> Layout:
    """Check every value, and find one island. A `partial` sample may have few rows, or none."""
    sample = jax.lax.stop_gradient(sample)

    def combine(a: Any, b: Any) -> Any:
        return jax.tree.map(jnp.add, a[0], b[0]), jax.tree.map(jnp.maximum, a[1], b[1])

    def visit(rows: Chunk) -> tuple[dict[str, Array], dict[str, Array]]:
        present = rows.present
        w, sd = rows.unbiased, getattr(rows.noise, "sd", rows.w[0])
        flags = {"w": present & ~jnp.isfinite(rows.w)}
        extremes = {"low": -w, "high": w}
        if sample.weights is not None:
            flags["weights"] = ~((rows.weights >= 0) & (rows.weights < jnp.inf))
            extremes["weights"] = rows.weights
        if sample.per_row:
            flags["noise"] = present & ~rows.noise.valid
        if np.ndim(sd):
            extremes |= {"sd_low": -sd, "sd_high": sd}
        if (possible := rows.noise.possible(rows.w)) is not True:
            # Events with no exposure are a fault, though such a row would say nothing.
            counted = (rows.weights != 0) & (True if rows.counts is None else rows.counts != 0)
            flags["impossible"] = counted & jnp.isfinite(rows.w) & ~possible
        if rows.counts is not None:
            flags["counts"] = ~((rows.counts >= 0) & (rows.counts % 1 == 0))
        if sample.per_row or sample.weights is not None or rows.counts is not None:
            flags["present"] = present
        if rows.y is not None:
            flags["y"] = present & ~jnp.isfinite(rows.y)
        if rows.covariates:
            flags["covariates"] = present & ~jnp.isfinite(sum(rows.covariates))
        counts = {name: flag.astype(jnp.int32) for name, flag in flags.items()}
        return counts, {
            name: sort_key(jnp.where(present, x, -jnp.inf)) for name, x in extremes.items()
        }

    shapes = jax.eval_shape(lambda: visit(sample.rows()))
    lowest = sort_key(jnp.array(-jnp.inf, sample.dtype))
    start: Any = dict.fromkeys(shapes[0], np.int32(0)), dict.fromkeys(shapes[1], lowest)
    # One reduction over all the columns is a single pass, with no temporaries.
    counts, top = sample.fold(
        lambda r: jax.lax.reduce(visit(r), start, combine, [0]), combine, start
    )
    top = {name: sort_key(key).view(sample.dtype) for name, key in top.items()}

    noise, low, high = sample.noise, -top["low"], top["high"]
    if not sample.per_row:
        counts["noise"] = jnp.where(noise.valid, 0, sample.count)
        counts["present"] = jnp.where(noise.informative, counts.get("present", sample.count), 0)
    sd = getattr(noise, "sd", jnp.zeros_like(low))
    top = {"sd_low": -sd, "sd_high": sd} | top
    # Beyond this, a float64 fit that is rounded to float32 moves by over 1e-4 of its width.
    far = is_double(sample.dtype) & (high > low) & (abs(low + sample.offset) > 256 * (high - low))
    offset = jnp.where(far, low + sample.offset, 0)
    check = noise.checked(Check.passed(counts["present"], offset, sample.unit))
    for name, status in _FAULTS.items():
        if name in counts:
            check = check.require(counts[name] == 0, status, counts[name])
    if not partial:
        check = check.require(counts["present"] >= 2, Status.TOO_FEW_ROWS, counts["present"], 2)
        check = check.require(high > low, Status.CONSTANT, low + sample.offset)
    heaviest = top.get("weights", jnp.ones_like(low))
    never = jnp.full_like(low, jnp.inf)
    return Layout(
        check, low[None], high[None], low, never, -top["sd_low"], top["sd_high"], heaviest
    )


_FAULTS = {
    "weights": Status.BAD_WEIGHTS,
    "w": Status.W_NOT_FINITE,
    "y": Status.Y_NOT_FINITE,
    "covariates": Status.COVARIATES_NOT_FINITE,
    "noise": Status.BAD_NOISE,
    "counts": Status.BAD_COUNTS,
    "impossible": Status.IMPOSSIBLE,
}
