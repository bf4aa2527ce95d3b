"""The one loop over long columns. Its memory does not grow with them, in reverse mode either.

`columns` is any tree of arrays of one length. `visit(chunk, first)` gets `size` of their rows, and
the index of the first. The last chunk is padded with zeros.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def add(a: T, b: T) -> T:
    """The sum of two trees."""
    return jax.tree.map(jnp.add, a, b)


def fold_chunks(
    visit: Callable[[Any, Any], T],
    columns: Any,
    size: int,
    combine: Callable[[T, T], T] = add,
    start: T | None = None,
) -> T:
    """Add up the chunks' results, or `combine` them from `start`."""
    if _length(columns) <= size:
        return visit(columns, 0)
    chunks = _split(columns, size)
    if start is None:
        one = jax.tree.map(lambda values: values[0], chunks)
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, *one))

    @jax.checkpoint
    def step(total: T, chunk: Any) -> tuple[T, None]:
        # XLA would otherwise scatter a chunk's rows straight onto the total, where float32 drifts.
        return combine(total, jax.lax.optimization_barrier(visit(*chunk))), None

    return jax.lax.scan(step, start, chunks)[0]


def map_chunks(visit: Callable[[Any, Any], T], columns: Any, size: int, pad: str = "constant") -> T:
    """Join the chunks' results, which have one entry a row."""
    if (length := _length(columns)) <= size:
        return visit(columns, 0)
    results = jax.lax.map(jax.checkpoint(lambda chunk: visit(*chunk)), _split(columns, size, pad))
    return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:])[:length], results)


def map_points(function: Callable[[Any], T], points: Any, size: int) -> T:
    """`vmap(function)(points)`. Padding repeats the last point, which the function can take."""
    return map_chunks(lambda chunk, _: jax.vmap(function)(chunk), points, size, "edge")


def _length(columns: Any) -> int:
    return len(jax.tree.leaves(columns)[0])


def _split(columns: Any, size: int, pad: str = "constant") -> tuple[Any, Array]:
    def split(values: Array) -> Array:
        widths = [(0, -len(values) % size)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, widths, pad).reshape(-1, size, *values.shape[1:])

    return jax.tree.map(split, columns), jnp.arange(0, _length(columns), size)
