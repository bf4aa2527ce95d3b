"""The one loop over long columns. Its memory does not grow with them, in reverse mode either.

`columns` is any tree of arrays of one length. `visit(chunk, first)` gets `size` of their rows, and
the index of the first. The last chunk is padded with zeros.

Sizes suit a CPU's cache, and are short enough for float32 to add up. An accelerator gets the same
chunks, but many at a step. Each still has sums of its own, so a scatter drifts no further there.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxprs_in_params

from jdeconv._base.tracing import in_any_of_batch, on_accelerator

T = TypeVar("T")

# An accelerator takes this many steps, or more if an array would otherwise have so many entries.
# Fewer steps would gain little, and a batch of fits, which the loop cannot see, needs the memory.
_STEPS, _MOST_ENTRIES = 16, 2**25
_FITS_ON_ACCELERATOR = 2048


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
    chunks, visit = _split(columns, size), jax.jit(visit, inline=True)
    if start is None:
        start = zeros_from(visit, *_example(chunks))

    @jax.checkpoint
    def step(total: T, chunk: Any) -> tuple[T, None]:
        # XLA would otherwise scatter a chunk's rows straight onto the total, where float32 drifts.
        return combine(total, jax.lax.optimization_barrier(visit(*chunk))), None

    if (lanes := _lanes(visit, chunks)) == 1:
        return jax.lax.scan(step, start, chunks)[0]

    def lane(chunks: Any, real: Array) -> T:
        def unless_padding(total: T, chunk: Any) -> tuple[T, None]:
            new = step(total, chunk[0])[0]
            return jax.tree.map(functools.partial(jnp.where, chunk[1]), new, total), None

        return jax.lax.scan(unless_padding, start, (chunks, real))[0]

    real = _blocks(jnp.ones(_length(chunks), bool), lanes)
    totals = jax.vmap(lane, 1)(_blocks(chunks, lanes, "edge"), real)
    return jax.tree.map(lambda x: x[-1], jax.lax.associative_scan(jax.vmap(combine), totals))


def map_chunks(visit: Callable[[Any, Any], T], columns: Any, size: int, pad: str = "constant") -> T:
    """Join the chunks' results, which have one entry a row."""
    if (length := _length(columns)) <= size:
        return visit(columns, 0)
    chunks, visit = _split(columns, size, pad), jax.jit(visit, inline=True)
    if (lanes := _lanes(visit, chunks)) > 1:
        chunks, each = _blocks(chunks, lanes, "edge"), jax.vmap(visit)

        def visit(*chunk: Any) -> T:
            return jax.tree.map(_joined, each(*chunk))

    results = jax.lax.map(jax.checkpoint(lambda chunk: visit(*chunk)), chunks)
    return jax.tree.map(lambda values: _joined(values)[:length], results)


def map_points(function: Callable[[Any], T], points: Any, size: int) -> T:
    """`vmap(function)(points)`. Padding repeats the last point, which the function can take."""
    return map_chunks(lambda chunk, _: jax.vmap(function)(chunk), points, size, "edge")


def in_batches(function: Callable[..., T], on_cpu: int) -> Callable[..., T]:
    """The function, of which `vmap` takes only so many at a time. It has no reverse derivative.

    A batch of iterative fits waits for its slowest member, and takes a megabyte for each.
    """
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def rule(_: int, mapped: Any, *leaves: Any) -> tuple[T, Any]:
        def one(own: dict[int, Any]) -> T:
            return function(*(own.get(i, leaf) for i, leaf in enumerate(leaves)))

        most = _FITS_ON_ACCELERATOR if on_accelerator() else on_cpu
        own = {i: leaf for i, leaf in enumerate(leaves) if mapped[i]}
        results = map_points(one, own, most) if most > 1 else jax.lax.map(one, own)
        return results, jax.tree.map(lambda _: True, results)

    return batched


def unless_empty(visit: Callable[[Any], T], chunk: Any, weights: Array) -> T:
    """`visit(chunk)`, or zeros at no cost where all weights are 0, in every fit of a batch."""
    visit = jax.jit(visit, inline=True)
    wanted = in_any_of_batch(jnp.any(weights != 0))
    return jax.lax.cond(wanted, visit, functools.partial(zeros_from, visit), chunk)


def _lanes(visit: Any, chunks: Any) -> int:
    """The number of chunks to visit at a step."""
    if _length(chunks) <= _STEPS or not on_accelerator():
        return 1
    largest = _largest(visit.trace(*_example(chunks)).jaxpr.jaxpr)
    return max(1, min(-(-_length(chunks) // _STEPS), _MOST_ENTRIES // largest))


def _largest(jaxpr: Any) -> int:
    """The entries of the largest array that a program makes."""
    own = (getattr(x.aval, "size", 1) for step in jaxpr.eqns for x in step.outvars)
    inner = (_largest(part) for step in jaxpr.eqns for part in jaxprs_in_params(step.params))
    return max([1, *own, *inner])


def zeros_from(visit: Any, *arguments: Any) -> Any:
    """Zeros like the result of a jitted `visit`, which keeps the trace that gives their shapes."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), visit.eval_shape(*arguments))


def _example(chunks: Any) -> Any:
    return jax.tree.map(lambda values: jax.lax.index_in_dim(values, 0, keepdims=False), chunks)


def _length(columns: Any) -> int:
    return len(jax.tree.leaves(columns)[0])


def _split(columns: Any, size: int, pad: str = "constant") -> tuple[Any, Array]:
    return _blocks(columns, size, pad), jnp.arange(0, _length(columns), size)


def _blocks(columns: Any, size: int, pad: str = "constant") -> Any:
    def split(values: Array) -> Array:
        if extra := -len(values) % size:
            values = jnp.pad(values, [(0, extra)] + [(0, 0)] * (values.ndim - 1), pad)
        return jnp.reshape(values, (len(values) // size, size, *values.shape[1:]))

    return jax.tree.map(split, columns)


def _joined(values: Array) -> Array:
    return values.reshape(-1, *values.shape[2:])
