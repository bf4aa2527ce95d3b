"""Keeping one failed fit's NaN out of the gradients that a batch shares."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jdeconv._base.ambient import shielded
from jdeconv._base.chunks import in_batches
from jdeconv._base.status import Result, Status
from jdeconv._base.tracing import concrete, is_known, is_traced, untransformed

R = TypeVar("R", bound=Result)
F = TypeVar("F", bound=Callable[..., Any])


def gate(ok: Array, tree: Any) -> Any:
    """The same values, through which derivatives pass only if `ok`."""

    def one(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.inexact):
            return leaf
        return jnp.where(ok, leaf, jax.lax.stop_gradient(leaf))

    return jax.tree.map(one, tree)


def isolated(compute: Callable[..., R], *arguments: Any, batch: int = 0) -> R:
    """Call `compute`. If its result fails, no derivative reaches the arguments.

    A masked NaN still turns a cotangent of 0 into NaN. Failure is known only at the end, so the
    derivative rule linearises `compute` first, and then gates the tangents. A fit that is known to
    be sound needs no gate. Given a `batch`, `vmap` takes so many at a time on a CPU.
    """
    if not is_traced(arguments):
        return compute(*arguments)
    leaves, structure = jax.tree.flatten(arguments)

    def flat(*leaves: Any) -> R:
        result = compute(*jax.tree.unflatten(structure, leaves))
        return _batched_alike(result) if concrete(result.ok) is None else result

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[R, R]:
        moving = {i: t for i, t in enumerate(tangents) if _moves(t)}
        if is_traced(primals):
            ok = flat(*jax.lax.stop_gradient(primals)).ok
            # This gate is for higher derivatives. From a first one, XLA drops it and its run.
            primals = primals if concrete(ok) else gate(ok, primals)

        def moved(values: dict[int, Any]) -> R:
            return flat(*(values.get(i, primal) for i, primal in enumerate(primals)))

        start = {i: primals[i] for i in moving}
        if is_known(primals):
            result, slope = jax.jvp(moved, (start,), (moving,))
            if (found := result.check.read()) and not found[0]:
                return result, slope
        result, linear = jax.linearize(moved, start)
        return result, linear({i: jnp.where(result.ok, t, 0) for i, t in moving.items()})

    guarded = jax.custom_jvp(in_batches(flat, batch) if batch else flat)
    guarded.defjvp(shielded(rule), symbolic_zeros=True)
    # `vmap` can hand over float64 NumPy data typed as float32, which only an operation converts.
    return guarded(*(jnp.copy(leaf) if is_traced(leaf) else leaf for leaf in leaves))


@jax.jit
def _batched_alike(result: R) -> R:
    """Under `vmap` the rule's gate batches every leaf, and JAX needs the function to agree."""
    return jax.tree.map(lambda leaf: jnp.where(result.ok, leaf, leaf), result)


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def evaluated(method: F) -> F:
    """Compile a method of a result, so that it gives NaN, and no gradient, after a failure."""

    @jax.jit
    @functools.wraps(method)
    def program(result: Result, *arguments: Any) -> Any:
        result = jax.tree.map(_available, result)
        return jax.tree.map(result.check.sealed, method(result, *gate(result.ok, arguments)))

    @functools.wraps(method)
    def call(result: Result, *arguments: Any) -> Any:
        values = program(result, *arguments)
        found = result.check.read() if untransformed() else None
        if found and found[0] == Status.NEEDS_X64:
            result.check.raise_if_failed()
        return values

    return cast(F, call)


def _available(leaf: Any) -> Any:
    """A float64 leaf keeps its type where x64 is off, though nothing can be computed in it."""
    return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True))
