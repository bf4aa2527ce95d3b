"""Turning what users hold into arrays of real numbers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.numerics import power_of_two

#: Rows in a chunk. This many stay in cache, and float32 can add them up without drifting.
CHUNK = 16384


def numbers(values: Any, name: str) -> Any:
    """`values` as a NumPy or JAX array of reals, with NaN for missing entries.

    Nothing is copied unless it has to be converted, so the result must not be written to.
    """
    if isinstance(values, list | tuple) and values and isinstance(values[0], jax.core.Tracer):
        values = jnp.asarray(values)
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    if array.dtype == object:
        array = _from_objects(array, name)
    if not (array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)):
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations"}
        found = kinds.get(array.dtype.kind, "text")
        raise TypeError(f"{name} must hold real numbers, but got {found} ({array.dtype}).")
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, array)
    return array


def _from_objects(array: Any, name: str) -> np.ndarray:
    def one(item: Any) -> float:
        # pandas is not a dependency, so its missing value is known by name.
        if item is None or type(item).__name__ == "NAType":
            return np.nan
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            found = "text" if isinstance(item, str) else type(item).__name__
            raise TypeError(f"{name} must hold real numbers, but got {found} ({item!r}).")
        return float(item)

    return np.vectorize(one, otypes=[float])(array)


def column(values: Any, name: str, rows: int | None = None) -> Any:
    """`values` as one number a row. Shape (n, 1) counts as (n,)."""
    array = numbers(values, name)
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


def scalar(value: Any, name: str, dtype: Any) -> Any:
    """`value` as one number of the working precision."""
    array = numbers(value, name)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, but has shape {array.shape}. Use jax.vmap for several."
        )
    return array.astype(dtype)


def working_dtype(array: Any) -> np.dtype:
    """Float32 for float32 or narrower input, and otherwise JAX's default float."""
    narrow = array.dtype.kind not in "biu" and array.dtype.itemsize <= 4
    return np.dtype(np.float32 if narrow else jax.dtypes.canonicalize_dtype(float))


def padded_size(count: int) -> int:
    """One of a few lengths that holds this many rows, so that few lengths are ever compiled."""
    size = max(256, power_of_two(count))
    if size <= CHUNK:
        return size if size.bit_length() % 2 else 2 * size
    step = max(2 * CHUNK, size // 16)
    return -(-count // step) * step


def points(x: Any, dtype: Any) -> Any:
    """Evaluation points as a leading pair: their rounded values, and what rounding lost.

    The second part lets a float32 fit subtract its offset from float64 points without error.
    """
    array = numbers(x, "x")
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
