"""Turning what users hold into arrays of real numbers."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.lengths import reused
from jdeconv._base.metadata import hidden_gaps, is_missing, unit_of
from jdeconv._base.numerics import power_of_two
from jdeconv._base.tracing import is_traced

#: Rows in a chunk. This many stay in cache, and float32 can add them up without drifting.
CHUNK = 16384


def numbers(values: Any, name: str, unit: str | None = None) -> Any:
    """`values` as a NumPy or JAX array of reals, with NaN for missing entries.

    Plain numbers are taken to be in `unit`, and a quantity in any other is refused. Nothing is
    copied unless it has to be converted, so the result must not be written to.
    """
    if isinstance(values, list | tuple) and not _are_plain(values):
        items = [numbers(item, name, unit) for item in values]
        values = (jnp if is_traced(items) else np).asarray(items)
    array = values if isinstance(values, jax.Array) else _unwrapped(values, name, unit)
    if not (array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)):
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations"}
        found = kinds.get(array.dtype.kind, "text")
        raise TypeError(f"{name} must hold real numbers, but got {found} ({array.dtype}).")
    return array


def require_unit(found: str | None, name: str, unit: str | None) -> None:
    """Refuse a quantity that is not in the data's unit."""
    if found and unit and found != unit:
        raise ValueError(f"{name} is in {found}, but the data are in {unit}. Convert it to {unit}.")
    if found and not unit:
        raise ValueError(
            f"{name} is in {found}, but a plain number is needed. Bring it to the scale of the "
            "data and drop its unit. If it is on the scale of w, give w that unit instead."
        )


def _are_plain(items: Any) -> bool:
    return all(issubclass(kind, int | float | np.generic) for kind in set(map(type, items)))


def _unwrapped(values: Any, name: str, unit: str | None) -> Any:
    gaps = None
    if type(values) not in (np.ndarray, float, int) and not isinstance(values, np.generic):
        require_unit(unit_of(values), name, unit)
        values = values.data if hasattr(type(values), "dims") else values
        values = values.magnitude if hasattr(type(values), "magnitude") else values
        gaps = hidden_gaps(values)
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    if array.dtype == object:
        array = _from_objects(array, name)
    return (
        array if gaps is None or array.dtype.kind not in "biuf" else np.where(gaps, np.nan, array)
    )


def _from_objects(array: Any, name: str) -> np.ndarray:
    def one(item: Any) -> float:
        if is_missing(item):
            return np.nan
        require_unit(unit_of(item), name, None)
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            found = "text" if isinstance(item, str) else type(item).__name__
            raise TypeError(f"{name} must hold real numbers, but got {found} ({item!r}).")
        return float(item)

    return np.vectorize(one, otypes=[float])(array)


def column(values: Any, name: str, rows: int | None = None, unit: str | None = None) -> Any:
    """`values` as one number a row. Shape (n, 1) counts as (n,)."""
    array = numbers(values, name, unit)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be one column, but has shape {array.shape}. "
            "Use jax.vmap for a batch of samples."
        )
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} has length {len(array)}, but w has length {rows}.")
    return array


def scalar(value: Any, name: str, dtype: Any, unit: str | None = None) -> Any:
    """`value` as one number of the working precision."""
    array = numbers(value, name, unit)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, but has shape {array.shape}. Use jax.vmap for several."
        )
    return array.astype(dtype)


def whole(value: Any, name: str, least: int, most: float = np.inf) -> int:
    """`value` as a count within its limits."""
    if not isinstance(value, int | np.integer | jax.Array):
        raise TypeError(f"{name} must be a whole number, but got {value!r}.")
    if not least <= value <= most:
        limits = f"{least} or more" + (f", up to a limit of {most:,}" if most < np.inf else "")
        raise ValueError(f"{name} must be {limits}, but got {value}.")
    return operator.index(value)


def working_dtype(array: Any) -> np.dtype:
    """Float32 for float32 or narrower input, and otherwise JAX's default float."""
    narrow = array.dtype.kind not in "biu" and array.dtype.itemsize <= 4
    return np.dtype(np.float32 if narrow else jax.dtypes.canonicalize_dtype(float))


def padded_size(count: int) -> int:
    """One of a few lengths that holds this many rows, so that few lengths are ever compiled."""
    size = max(256, power_of_two(count))
    if size <= CHUNK:
        return reused(size if size.bit_length() % 2 else 2 * size, max(CHUNK, 8 * size))
    step = max(2 * CHUNK, size // 16)
    return reused(-(-count // step) * step, 8 * size)


def points(x: Any, dtype: Any, unit: str | None = None) -> Any:
    """Evaluation points as a leading pair: their rounded values, and what rounding lost.

    The second part lets a float32 fit subtract its offset from float64 points without error.
    """
    array, dtype = numbers(x, "x", unit), jax.dtypes.canonicalize_dtype(dtype)
    if isinstance(array, jax.Array):
        return (array, None)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = array.astype(dtype)
        return (rounded, (array - rounded).astype(dtype))


def less(points: tuple[Any, Any], offset: Any) -> Any:
    """Such `points` minus an offset, at the offset's precision."""
    rounded, lost = points
    distance = rounded.astype(offset.dtype) - offset
    return distance if lost is None else distance + jnp.where(jnp.isfinite(lost), lost, 0)
