"""The base class that makes laws, summaries, criteria and fits into pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that belongs to the tree's structure, so that `jit` specialises on it."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Every subclass is a frozen dataclass and a pytree with a structure of its own."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            values = node.__dict__
            return [values[name] for name in leaves], tuple(getattr(node, name) for name in fixed)

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(node)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: Any, children: Any) -> Any:
            return _assemble(cls, zip(fixed + leaves, (*structure, *children), strict=True))

        # `register_dataclass` would give two classes with the same fields one structure.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={x}" for name, x in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({fields})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, and not validated again."""
        return _assemble(type(self), self.__dict__ | changes)


def _assemble(cls: type, values: Any) -> Any:
    # JAX rebuilds trees from tracers, cotangents and placeholders, which `__init__` would refuse.
    node: Any = object.__new__(cls)
    node.__dict__.update(values)
    return node
