"""Derivatives of what a search has found, taken from the equation that it solves."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jdeconv._base.ambient import shielded
from jdeconv._base.chunks import zeros_from

T = TypeVar("T")


def intact(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, for a derivative rule that calls its own function again.

    The reverse pass of a `scan` takes the body apart, and drops the rules that it finds there. A
    second derivative would then follow the search's steps. It leaves a `cond` whole, if its
    condition may change with the arguments.
    """
    always = jax.lax.optimization_barrier((True, jax.lax.stop_gradient(arguments)))[0]
    function = jax.jit(function, inline=True)
    return jax.lax.cond(always, function, partial(zeros_from, function), *arguments)


def implicit_root(
    residual: Callable[[Array], Array], search: Callable[[], tuple[Array, T]]
) -> tuple[Array, T]:
    """The root that `search` finds, with derivatives of every order taken from `residual`.

    `search` is never differentiated. Its second result comes back as it is.
    """
    searched, needed = _opened(search)
    x, rest = searched(jax.lax.stop_gradient(needed))
    equation, given = _opened(residual, x)

    @jax.custom_jvp
    def root(given: Any, x: Array) -> Array:
        return x

    @root.defjvp
    @shielded
    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        given, x = primals[0], intact(root, *primals)
        slope = jax.jvp(lambda x: equation(given, x), (x,), (jnp.ones_like(x),))[1]
        change = jax.jvp(lambda given: equation(given, x), (given,), tangents[:1])[1]
        # Where a search fails, the slope can be anything, and callers discard the root.
        return x, -change / jnp.where(jnp.isfinite(slope) & (slope != 0), slope, 1)

    return root(given, x), rest


def _opened(function: Callable[..., Any], *like: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The function with all that it closes over as a first argument, and those values."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*like)
    jaxpr, structure = program.jaxpr, jax.tree.structure(shapes)

    def opened(values: list[Any], *arguments: Any) -> Any:
        return jax.tree.unflatten(structure, jaxpr_as_fun(ClosedJaxpr(jaxpr, values))(*arguments))

    return opened, list(program.consts)
