"""Results stacked along leading axes, as `jax.vmap` leaves them.

A class writes its methods for one result. `teach` makes them give one answer a member on a stack,
and makes a stack, but not a single result, a sequence.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.tracing import is_traced


class NotStackedError(TypeError, AttributeError):
    """As an `AttributeError`, it tells NumPy and pandas that a single fit is no sequence."""


def stack_shape(result: Any) -> tuple[int, ...]:
    """The leading axes of a stack, and () for one result or for anything else."""
    record = getattr(getattr(result, "__dict__", {}).get("check"), "record", None)
    return record.shape[:-1] if isinstance(record, np.ndarray | Array) else ()


def is_plain(result: Any) -> bool:
    """Whether no transformation of the caller's is acting on a result. Ours does not count."""
    return is_member(result) or not is_traced(result)


def is_member(result: Any) -> bool:
    """Whether `each` is visiting this result for a plain call on its stack."""
    return "_member" in vars(result)


def each(function: Callable[..., Any], stack: Any, *alongside: Any, in_turn: bool = False) -> Any:
    """`function(member, *its part of the others)` for every member, along the leading axes.

    An answer without arrays, such as a list of names, is the same for all, and is given once. A
    function that needs the values themselves is called for the members `in_turn`.
    """
    if not (shape := stack_shape(stack)[:1]):
        return function(stack, *alongside)
    mark, seen = {"_member": True} if is_plain(stack) else {}, []

    def visit(member: Any, *parts: Any) -> Any:
        return each(function, member.replace(**_loose(stack) | mark), *parts, in_turn=in_turn)

    def batched(*members: Any) -> Any:
        seen.append(found := visit(*members))
        return found if any(isinstance(x, Array) for x in jax.tree.leaves(found)) else None

    if in_turn:
        return _joined([visit(*_taken((stack, *alongside), shape, i)) for i in range(*shape)])
    try:
        found = jax.vmap(batched)(stack, *alongside)
    except jax.errors.JAXTypeError:
        if is_traced(stack, alongside):
            raise
        return each(function, stack, *alongside, in_turn=True)
    plain = isinstance(found, Array) and not is_traced(found, stack, alongside)
    if plain and found.size and np.isnan(found).all() and np.any(stack.ok):
        # The fault may be in the arguments, which only a plain call can say.
        function(*_taken((stack, *alongside), stack_shape(stack), np.argmax(stack.ok)))
    if not stack_shape(found):
        return seen[0] if found is None else found
    if not is_traced(found) and np.any(stack.ok) and not np.any(found.ok):
        # What fails in every sound member is the fault of the arguments.
        _taken(found.check, stack_shape(found), np.argmax(stack.ok)).raise_if_failed()
    return found.replace(**_loose(seen[0]))


def teach(cls: type) -> None:
    """Let the methods and properties that this class defines serve stacks too."""
    for name, member in list(vars(cls).items()):
        public = name[0] != "_" or name in ("__call__", "__add__")
        if name == "__len__":
            setattr(cls, name, OfStack(length, member))
        elif name == "__getitem__":
            setattr(cls, name, OfStack(functools.partial(pick, within=member), member))
        elif public and name != "dtype" and name not in inspect.get_annotations(cls):
            if inspect.isfunction(member):
                setattr(cls, name, OfStack(functools.partial(_call_each, member), member))
            elif isinstance(member, property):
                setattr(cls, name, _PropertyOfStack(member.fget))


class OfStack:
    """A method that is one function for a stack, and another, or absent, for a single result."""

    def __init__(self, stacked: Callable[..., Any], single: Any = None) -> None:
        functools.update_wrapper(self, single or stacked)  # type: ignore[arg-type]
        self.stacked, self.single = stacked, single

    def __get__(self, result: Any, owner: Any = None) -> Any:
        if result is None:
            return self.single or self.stacked
        if stack_shape(result):
            return functools.partial(self.stacked, result)
        if self.single is None:
            raise NotStackedError(f"This is one {type(result).__name__}, and not a stack of them.")
        return self.single.__get__(result, owner)


class _PropertyOfStack(property):
    def __get__(self, result: Any, owner: Any = None) -> Any:
        return self if result is None else each(self.fget, result)  # type: ignore[arg-type]


def length(stack: Any) -> int:
    """The number of members along the first axis."""
    return stack_shape(stack)[0]


def members(stack: Any) -> Iterator[Any]:
    """Each in turn."""
    return (pick(stack, i) for i in range(length(stack)))


def pick(stack: Any, index: Any, within: Any = None) -> Any:
    """Index the leading axes as NumPy does. One more index goes to the members' own `within`."""
    shape = stack_shape(stack)
    if isinstance(index, str):
        raise TypeError(f"Stacked fits go by position. Use dict(zip(labels, fits))[{index!r}].")
    if within and isinstance(index, tuple) and len(index) == len(shape) + 1:
        return each(lambda member: within(member, index[-1]), pick(stack, index[:-1]))
    arange: Any = jnp.arange if is_traced(index) else np.arange
    places = arange(math.prod(shape)).reshape(shape)[index]
    return _taken(stack, shape, places).replace(**_loose(stack))


def _call_each(method: Any, stack: Any, *arguments: Any, **options: Any) -> Any:
    """Arguments are shared, but for a random key and for another stack of this shape."""
    shape = stack_shape(stack)
    given = inspect.signature(method).bind(stack, *arguments, **options)
    own = {name: x for name, x in list(given.arguments.items())[1:] if stack_shape(x) == shape}
    if given.arguments.get("key") is not None:
        own["key"] = jax.random.split(given.arguments["key"], shape)

    def call(member: Any, parts: dict[str, Any]) -> Any:
        given.arguments.update(parts)
        return method(member, *given.args[1:], **given.kwargs)

    # A table would compile its columns for the whole stack before it was found to need values.
    return each(call, stack, own, in_turn=method.__name__ in ("to_frame", "summary"))


def _taken(tree: Any, shape: tuple[int, ...], places: Any) -> Any:
    """The members at these flat places. On the host, picking compiles nothing."""
    if is_traced(tree, places) or any(map(_is_key, jax.tree.leaves(tree))):
        return jax.tree.map(lambda x: jnp.asarray(x)[jnp.unravel_index(places, shape)], tree)
    index = np.unravel_index(places, shape)
    return jax.device_put(jax.tree.map(lambda x: np.array(np.asarray(x)[index]), tree))


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _loose(result: Any) -> dict[str, Any]:
    """What a result holds outside its tree, such as the index of its rows."""
    fields = result.__dataclass_fields__
    return {k: x for k, x in vars(result).items() if k not in fields and k != "_member"}


def _joined(answers: list[Any]) -> Any:
    """Numbers as an array, tables under a level for the member, and anything else as a list."""
    if answers and hasattr(answers[0], "columns"):
        import pandas

        return pandas.concat(answers, keys=range(len(answers)), names=["fit"])
    numeric = all(isinstance(x, int | float | np.ndarray | Array) for x in answers)
    return np.array(answers) if numeric else answers
