"""Rows of the user's containers, in containers of the same kind."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.containers import numbers
from jdeconv._base.metadata import labelled, require_one_index, unit_of
from jdeconv._base.tracing import is_traced, untransformed
from jdeconv._laws.observation import Observation


def per_row(values: Any, name: str) -> dict[str, Any]:
    """All that has one entry a row, by name. A law or a dict may hold several."""
    parts = values.columns() if isinstance(values, Observation) else values
    if not isinstance(parts, Mapping):
        return {name: values}
    return {k: x for key, part in parts.items() for k, x in per_row(part, f"{name} {key}").items()}


def count_rows(columns: tuple[Any, ...], others: dict[str, Any]) -> int:
    """The length of the columns, which must pair up with each other and with these options."""
    found = per_row(dict(enumerate(columns, 1)), "column")
    shapes = [_shape(values) for values in found.values()]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(f"The columns must have one length above 0, but have shapes {shapes}.")
    require_one_index(found | others)
    return shapes[0][0]


def take(columns: Any, rows: Any, renumber: bool = False) -> list[Any]:
    """Copies of these rows. Those of pandas keep their labels, unless told to `renumber`."""

    def one(values: Any) -> Any:
        if values is None:
            return None
        if isinstance(values, jax.Array):
            # On the host, indexing compiles nothing.
            plain = not is_traced(values, rows)
            return jax.device_put(np.asarray(values)[rows]) if plain else values[rows]
        if is_pandas(values):
            return values.take(rows).reset_index(drop=True) if renumber else values.take(rows)
        if isinstance(values, list | tuple | range):
            return (tuple if isinstance(values, tuple) else list)(values[i] for i in rows.tolist())
        # Arrow has no other way, and NumPy's `take` would flatten a table.
        return values.take(rows) if _is_arrow(values) else values[rows]

    return _mapped(one, columns)


def as_arrays(columns: Any) -> list[Any]:
    """Arrays of numbers, with NaN for a gap. A quantity stays one, so that its unit is checked."""

    def one(values: Any) -> Any:
        if values is None:
            return None
        unit = unit_of(values) if untransformed() else None
        array = numbers(values, "A column", unit)
        kept = unit and hasattr(values, "shape") and not is_pandas(values)
        return values if kept else labelled(array, None, unit)

    return _mapped(one, columns)


def as_jax(columns: Any) -> list[Any]:
    """The same as JAX's arrays, which hold no unit."""

    def one(values: Any) -> Any:
        return None if values is None else jnp.asarray(numbers(values, "A column", unit_of(values)))

    return jax.tree.map(jnp.asarray, _mapped(one, as_arrays(columns)))


def is_pandas(values: Any) -> bool:
    """Whether this is a Series or a DataFrame."""
    return hasattr(type(values), "iloc") and hasattr(type(values), "axes")


def _is_arrow(values: Any) -> bool:
    return type(values).__module__.startswith("pyarrow")


def _mapped(function: Callable[[Any], Any], columns: Any) -> list[Any]:
    def one(values: Any) -> Any:
        if isinstance(values, Observation):
            return values.map_columns(function)
        if isinstance(values, Mapping):
            return {name: one(part) for name, part in values.items()}
        return function(values)

    return list(map(one, columns))


def _shape(values: Any) -> tuple[int, ...]:
    if isinstance(getattr(values, "shape", None), tuple):
        return values.shape
    # These have a length, and may hold what no array can. The last is an astropy table.
    sized = isinstance(values, list | tuple) or _is_arrow(values) or hasattr(values, "colnames")
    return (len(values),) if sized else np.shape(values)
