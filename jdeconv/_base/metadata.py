"""What a container knows beside its numbers: a unit, an index, and which entries are missing.

Each is read through the container's own protocol, so none of their packages is imported.
"""

from typing import Any

import jax
import numpy as np


class Labelled(np.ndarray):
    """Numbers that remember the index and unit of their source. A slice keeps only the unit."""

    index: Any = None
    unit: str | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.unit = getattr(source, "unit", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def labelled(array: Any, index: Any, unit: str | None = None) -> Any:
    """The array, with this index and unit if there are any. A JAX array cannot hold them."""
    if not isinstance(array, np.ndarray) or (index is None and unit is None):
        return array
    view = array.view(Labelled)
    view.index, view.unit = index, unit
    return view


def unit_of(values: Any) -> str | None:
    """The name of the unit that astropy, pint, unyt or xarray has given to these values."""
    if type(values) is np.ndarray or isinstance(values, jax.Array | np.generic | float | None):
        return None
    if isinstance(values, list | tuple):
        return unit_of(values[0]) if values else None
    if getattr(getattr(values, "dtype", None), "kind", "") in ("m", "M"):
        return None
    if hasattr(values, "attrs"):
        # A table offers its columns as attributes, and one of them may be called "unit".
        unit = getattr(values.data, "units", None) if hasattr(type(values), "dims") else None
        unit = unit or getattr(getattr(values, "dtype", None), "units", values.attrs.get("units"))
    else:
        unit = getattr(values, "unit", getattr(values, "units", None))
    # An error of a temperature is a difference, which pint gives a unit of its own.
    name = "" if unit is None else str(unit).removeprefix("delta_")
    return None if name in ("", "1", "dimensionless") else name


def index_of(values: Any) -> Any:
    """The row labels of a pandas or xarray object, or None."""
    if hasattr(type(values), "indexes"):
        return values.indexes.get(values.dims[0]) if values.dims else None
    index = getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def require_one_index(columns: dict[str, Any]) -> None:
    """Refuse columns whose indexes show that their rows do not pair up by position."""
    found = [(name, index) for name, x in columns.items() if (index := index_of(x)) is not None]
    for name, index in found[1:]:
        if not index.equals(found[0][1]):
            raise ValueError(
                f"{found[0][0]} and {name} have different indexes, so their rows may not match. "
                "Take them from one table, or pass .to_numpy() to pair rows by position."
            )


def hidden_gaps(values: Any) -> np.ndarray | None:
    """Which entries are masked or null, where `np.asarray` would fill them in. None if none."""
    mask = getattr(values, "mask", None)
    if isinstance(mask, np.ndarray | np.bool_):
        return np.asarray(mask) if mask.any() else None
    nulls = getattr(values, "null_count", None)
    return np.asarray(values.is_null()) if isinstance(nulls, int) and nulls else None


def is_missing(item: Any) -> bool:
    """Whether one object stands for no value. The one of pandas is known by name."""
    return item is None or item is np.ma.masked or type(item).__name__ in ("NAType", "NaTType")
