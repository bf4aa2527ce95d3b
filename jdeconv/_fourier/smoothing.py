"""Smoothing options: a number, or the name of a selector."""

from collections.abc import Collection
from typing import Any

from jdeconv._base.containers import scalar
from jdeconv._base.pytree import Pytree, static


class Selector(Pytree):
    """A selector's name, in a form that passes through `jit`."""

    name: str = static()


def smoothing_option(
    value: Any, name: str, selectors: Collection[str], dtype: Any, unit: str | None = None
) -> Any:
    """A `Selector`, or one number at the working precision."""
    if not isinstance(value, str):
        return scalar(value, name, dtype, unit)
    if value not in selectors:
        raise ValueError(f"{name} must be a number or one of {list(selectors)}, but got {value!r}.")
    return Selector(value)
