"""Compiler options for both halves of a `grad` that is not itself under `jit`.

JAX refuses options there, because it first stages the derivative into a larger program. Here the
derivative is staged as one opaque linear map, which compiles itself when it is finally applied.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.tree_util import Partial

from jdeconv._base.tracing import is_known, is_traced

#: Arrays by their place among a call's leaves. Those that are known to be 0 are left out.
Sparse = dict[int, Any]


def is_first_derivative(*trees: Any) -> bool:
    """Whether one derivative, and no other transformation, is acting on these."""
    leaves = jax.tree.leaves(trees, is_leaf=lambda node: isinstance(node, Partial))
    values = [getattr(x, "primal", x) for x in leaves if is_traced(x)]
    # A user's function may close over traced values, which the rule below could not see.
    hidden = any(isinstance(x, Partial) for x in leaves)
    return bool(values) and not hidden and not is_traced(values) and is_known(trees)


def in_two_programs(
    function: Callable[..., Any], static: tuple[str, ...], compiled: Callable[..., Any]
) -> Callable[..., Any]:
    """The function, for use where `is_first_derivative`. Each half is `compiled` by itself."""
    forward = compiled("structure", "moving", "fixed")(_linearised)
    push, pull = compiled()(_pushed), compiled()(_pulled)

    def call(*arguments: Any, **options: Any) -> Any:
        if static:
            arguments, options = (
                (),
                inspect.signature(function).bind(*arguments, **options).arguments,
            )
        fixed = function, *((name, options.pop(name)) for name in static if name in options)
        leaves, structure = jax.tree.flatten((arguments, options))

        def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
            moving = _moving(tangents)
            with jax.core.eval_context():
                result, linear, moved = forward(primals, structure, tuple(moving), fixed)
            values, tree = jax.tree.flatten(result)
            start, end = {i: primals[i] for i in moving}, {i: values[i] for i in moved}
            found = _opaque.bind(*moving.values(), map=_Map(linear, start, end, push, pull))
            slopes = dict(zip(end, found, strict=True))
            zeros = (SymbolicZero(jax.typeof(x).to_tangent_aval()) for x in values)
            return result, jax.tree.unflatten(
                tree, [slopes.get(*zero) for zero in enumerate(zeros)]
            )

        staged = jax.custom_jvp(functools.partial(_called, structure, fixed))
        staged.defjvp(rule, symbolic_zeros=True)
        return staged(*leaves)

    return call


@dataclasses.dataclass(eq=False)
class _Map:
    """A derivative, from the leaves at `start` to those at `end`."""

    linear: Any
    start: Sparse
    end: Sparse
    push: Callable[..., Sparse]
    pull: Callable[..., Sparse]

    def __call__(self, *tangents: Any) -> list[Any]:
        return list(self.push(self.linear, dict(zip(self.start, tangents, strict=True))).values())

    def transposed(self, cotangents: Any) -> list[Any]:
        used = {i: x for i, x in zip(self.end, cotangents, strict=True) if type(x) is not ad.Zero}
        found = self.pull(self.linear, self.start, used) if used else {}
        return [found.get(i) for i in self.start]


def _called(structure: Any, fixed: Any, *leaves: Any) -> Any:
    arguments, options = structure.unflatten(leaves)
    return fixed[0](*arguments, **options, **dict(fixed[1:]))


def _moving(tangents: Any) -> Sparse:
    some = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}
    return {i: t for i, t in some.items() if jax.typeof(t).dtype != jax.dtypes.float0}


def _linearised(leaves: Any, structure: Any, moving: tuple[int, ...], fixed: Any) -> Any:
    """The result, its derivative, and as a dictionary's keys the leaves that this can move."""
    moved: dict[int, None] = {}

    def note(primals: Any, tangents: Any) -> Any:
        moved.update(dict.fromkeys(_moving(tangents)))
        return primals, tangents

    watched = jax.custom_jvp(lambda *values: values)
    watched.defjvp(note, symbolic_zeros=True)

    def at(values: Sparse) -> tuple[Sparse, Any]:
        result = _called(structure, fixed, *(values.get(i, x) for i, x in enumerate(leaves)))
        outputs = watched(*jax.tree.leaves(result))
        return {i: outputs[i] for i in moved}, result

    _, linear, result = jax.linearize(at, {i: leaves[i] for i in moving}, has_aux=True)
    return result, linear, moved


def _pushed(linear: Any, tangents: Sparse) -> Sparse:
    return linear(tangents)


def _pulled(linear: Any, start: Sparse, cotangents: Sparse) -> Sparse:
    def used(tangents: Sparse) -> Sparse:
        found = linear(tangents)
        return {i: found[i] for i in cotangents}

    # A dense 0 would become NaN at any infinite slope farther back.
    _, reached = partial_eval.dce_jaxpr(jax.make_jaxpr(used)(start).jaxpr, [True] * len(cotangents))
    (found,) = jax.linear_transpose(used, start)(cotangents)
    return {i: found[i] for i, kept in zip(sorted(start), reached, strict=True) if kept}


def _batched(tangents: Any, axes: Any, map: _Map) -> tuple[list[Any], list[int]]:
    return jax.vmap(map, tuple(axes))(*tangents), [0] * len(map.end)


_opaque = Primitive("derivative")
_opaque.multiple_results = True
_opaque.def_impl(lambda *tangents, map: map(*tangents))
_opaque.def_abstract_eval(lambda *_, map: [jax.typeof(x) for x in map.end.values()])
ad.deflinear2(_opaque, lambda cotangents, *_, map: map.transposed(cotangents))
batching.primitive_batchers[_opaque] = _batched
mlir.register_lowering(_opaque, mlir.lower_fun(_opaque.impl, multiple_results=True))
