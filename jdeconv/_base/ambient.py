"""The boundary between a caller's JAX settings and meshes, and the package's own code.

That code is written once: for JAX's default promotion rules, with NaN as a value, and as if there
were one device. `shielded` makes this true inside a function, whatever holds around it.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar, cast

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jdeconv._base.pytree import Pytree
from jdeconv._base.stacks import OfStack
from jdeconv._base.tracing import untransformed

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS: Any = jax.numpy_rank_promotion, jax.numpy_dtype_promotion, jax.debug_nans, jax.debug_infs
_DEFAULTS = ["allow", "standard", False, False]
_OPERATORS = "__call__", "__add__", "__getitem__", "__repr__"


def shielded(function: F) -> F:
    """The function, unaffected by the caller's settings and mesh.

    A derivative rule needs this too, because JAX may call it after the function has returned.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.empty and [setting.value for setting in _SETTINGS] == _DEFAULTS:
            return function(*arguments, **options)
        with contextlib.ExitStack() as stack:
            for setting, default in zip(_SETTINGS, _DEFAULTS, strict=True):
                stack.enter_context(setting(default))
            if mesh.empty:
                return function(*arguments, **options)
            placed = _without_mesh if untransformed() else _with_automatic_axes
            return placed(function, arguments, options)

    return cast(F, call)


def shield(modules: list[ModuleType], classes: list[type]) -> None:
    """Shield the functions that modules export, and the public methods of classes and their heirs.

    A class that a user defines later is left alone.
    """
    for module in modules:
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                setattr(module, name, function := shielded(function))
                # Pickle finds a function by where it says that it lives.
                function.__module__ = module.__name__
    for cls in {heir for base in classes for heir in _family(base)}:
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name not in _OPERATORS:
                continue
            if isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(shielded(member.fget)))
            elif isinstance(member, OfStack):
                member.stacked = shielded(member.stacked)
                member.single = member.single and shielded(member.single)
            elif inspect.isfunction(member) or isinstance(member, jax.stages.Wrapped):
                setattr(cls, name, shielded(member))


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for heir in cls.__subclasses__():
        yield from _family(heir)


def _without_mesh(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """A plain call places its own work. Sharded arguments stay where they are."""
    mesh = jax.sharding.get_mesh()

    def automatic(x: Any) -> Any:
        if not jax.typeof(x).sharding.mesh.explicit_axes:
            return x
        return jax.device_put(x, x.sharding.update(mesh=_automatic(x.sharding.mesh)))

    def replicated(x: Any) -> Any:
        return jax.device_put(x, NamedSharding(mesh, PartitionSpec())) if x.committed else x

    with jax.set_mesh(None):
        arguments, options = _map(automatic, (arguments, options), jax.Array)
        return _map(replicated, function(*arguments, **options), jax.Array)


def _with_automatic_axes(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Scatters and sorts have no rule for explicit axes, so the compiler is left to place them."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.explicit_axes:
        return _as_one_shard(function, arguments, options)
    moved = functools.partial(jax.reshard, out_shardings=PartitionSpec())
    with jax.sharding.use_abstract_mesh(_automatic(mesh)):
        result = _as_one_shard(function, *_map(moved, (arguments, options), jax.Array))
    return _map(moved, result, jax.Array)


def _automatic(mesh: Any) -> Any:
    kinds = (AxisType.Auto if kind == AxisType.Explicit else kind for kind in mesh.axis_types)
    return mesh.update(axis_types=tuple(kinds))


def _as_one_shard(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Call a function with types that do not show how its values differ between shards.

    `shard_map` refuses a loop that starts from a constant, or a branch that returns one. No shard
    speaks to another here, so the types can be put back at the end. A value that all shards share
    is first marked as varying, so that its gradient is summed over them.
    """
    if not (axes := _varying((arguments, options))):
        return function(*arguments, **options)

    def hidden(x: Any) -> Any:
        if shared := axes - _varying(x):
            x = jax.lax.pcast(x, tuple(shared), to="varying")
        return _retype.bind(x, old=axes, new=frozenset())

    inner, keywords = _map(hidden, (arguments, options), jax.core.Tracer)
    result = function(*inner, **keywords)
    if _varying(result):
        # A user's function closed over a shard. Among hidden ones, it would spoil gradients.
        return function(*arguments, **options)
    return _map(lambda x: _retype.bind(x, old=frozenset(), new=axes), result, jax.core.Tracer)


def _varying(tree: Any) -> frozenset[Any]:
    tracers = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in tracers))


def _map(function: Callable[[Any], Any], tree: Any, kind: type) -> Any:
    """Change the leaves of one kind.

    JAX alone would sort a dict of covariates, and drop what a result holds outside its tree.
    """
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) is dict:
        return {name: _map(function, value, kind) for name, value in tree.items()}
    children, node = jax.tree.flatten(tree, is_leaf=lambda child: child is not tree)
    if children and children[0] is tree:
        return tree
    changed = jax.tree.unflatten(node, [_map(function, child, kind) for child in children])
    return tree.replace(**vars(changed)) if isinstance(tree, Pytree) else changed


def _retyped(kind: Any, old: frozenset[Any], new: frozenset[Any]) -> Any:
    # The type of a constant has no mesh.
    sharding = kind.sharding.update(mesh=jax.sharding.get_abstract_mesh())
    return kind.update(
        sharding=sharding, manual_axis_type=kind.manual_axis_type.update(varying=new)
    )


#: The identity, which changes only the mesh axes over which its operand is said to vary.
_retype = Primitive("retype")
_retype.def_impl(lambda x, **_: x)
_retype.def_abstract_eval(_retyped)
ad.deflinear(_retype, lambda cotangent, old, new: [_retype.bind(cotangent, old=new, new=old)])
batching.defvectorized(_retype)
mlir.register_lowering(_retype, lambda _, x, **__: [x])
