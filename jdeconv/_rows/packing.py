"""Bringing columns to the working precision, on the host or on their devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding

from jdeconv._base.containers import CHUNK, require_unit
from jdeconv._base.metadata import unit_of
from jdeconv._base.tracing import is_resident, is_traced


def stays_on_device(values: Any) -> bool:
    """Whether a column is traced, sharded or too long to be worth padding on the host."""
    large = isinstance(values, jax.Array) and len(values) > 8 * CHUNK
    return is_traced(values) or large or devices_of(values) > 1


def devices_of(values: Any) -> int:
    """The number of devices over which a column is sharded, as far as can be told."""
    if not isinstance(values, jax.Array):
        return 1
    mesh = jax.typeof(values).sharding.mesh
    # Under `jit`, automatic sharding is hidden. Short columns are then likely to be a batch's.
    batched = is_traced(values) and len(values) <= CHUNK
    return 1 if mesh.empty or mesh.manual_axes or mesh.explicit_axes or batched else mesh.size


def automatic(values: Any) -> Any:
    """The same shards with their layout left to the compiler, as scatters and sorts need."""
    if not isinstance(values, jax.Array) or not jax.typeof(values).sharding.mesh.explicit_axes:
        return values
    sharding: Any = jax.typeof(values).sharding if is_traced(values) else values.sharding
    mesh = sharding.mesh.update(axis_types=(AxisType.Auto,) * len(sharding.mesh.axis_names))
    return jax.device_put(values, NamedSharding(mesh, sharding.spec))


def _on_host(values: Any) -> bool:
    return values is not None and not (stays_on_device(values) or is_resident(values))


def bulk(values: Any, weights: Any, dtype: np.dtype) -> Any:
    """A value near most of a column, if rounding the column would otherwise lose digits."""
    if not _on_host(values) or values.dtype == dtype:
        return dtype.type(0)
    every = -(-len(values) // 15)
    some = np.asarray(values)[::every]
    if _on_host(weights):
        present = np.asarray(weights)[::every] > 0
        some = some[present] if present.any() else np.asarray(values)[[np.argmax(weights)]]
    usable = sorted(value for value in some.tolist() if abs(value) < 1e38)
    return dtype.type(usable[len(usable) // 2] if usable else 0)


def largest(weights: Any) -> float:
    """The unit in which weights on the host are measured."""
    found = float(np.max(np.asarray(weights), initial=0)) if _on_host(weights) else 1.0
    return found if 0 < found < np.inf else 1.0


def packed(values: Any, size: int, dtype: np.dtype, operation: np.ufunc, operand: Any) -> Any:
    """`operation(values, operand)` as a new padded column, which JAX can use without a copy."""
    if not _on_host(values) or is_traced(operand):
        if values is None:
            return None
        values = values.astype(dtype)
        moved = is_traced(operand) or operand
        if len(values) < size:
            values = jnp.pad(values, (0, size - len(values)))
        return values - operand if operation is np.subtract and moved else values
    memory = np.empty(size + 16, dtype)
    aligned = -memory.ctypes.data % 64 // dtype.itemsize
    column = memory[aligned : aligned + size]
    with np.errstate(over="ignore", invalid="ignore"):
        operation(np.asarray(values), np.float64(operand), out=column[: len(values)])
    column[len(values) :] = 0
    return column


def cast(leaf: Any, dtype: np.dtype, unit: str | None = None) -> Any:
    """An error law's parameter at this precision."""
    require_unit(unit_of(leaf), "The noise", unit)
    leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    return leaf.astype(dtype) if leaf.dtype.kind == "f" and leaf.dtype != dtype else leaf
