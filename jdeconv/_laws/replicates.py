"""Reading a table of replicates, and seeing whether its errors can be one additive law."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.containers import numbers
from jdeconv._base.metadata import index_of, require_one_index, unit_of
from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._base.roots import bisect
from jdeconv._base.status import Check, Status


class Replicates(NamedTuple):
    """One row a subject and one column an occasion, with NaN for a gap."""

    matrix: Any
    index: Any
    unit: str | None

    @classmethod
    def of(cls, table: Any, weights: Any = None) -> Self:
        """A table to be fitted, whose rows pair up with these weights."""
        require_one_index({"matrix": table, "weights": weights})
        matrix = numbers(table, "matrix", unit := unit_of(table))
        if matrix.ndim != 2 or matrix.shape[1] < 2:
            raise ValueError(
                "matrix must have at least two replicates as columns, but has shape "
                f"{matrix.shape}."
            )
        if len(matrix) == 0:
            raise ValueError("matrix has no rows, so there are too few replicates.")
        if len(matrix) < min(20, matrix.shape[1] / 10):
            raise ValueError(
                f"matrix has only {len(matrix)} rows, but {matrix.shape[1]} columns. Are its rows "
                "the subjects? If they are the replicates, pass its transpose."
            )
        return cls(matrix, index_of(table), unit)

    @classmethod
    def like(cls, table: Any, columns: int, unit: str | None) -> Self:
        """Further rows for a fit that had these columns and this unit."""
        matrix = numbers(table, "matrix", unit)
        if matrix.shape[1:] != (columns,) or len(matrix) == 0:
            raise ValueError(
                f"matrix must have a row for each subject and the fit's {columns} columns, with "
                f"NaN for a gap, but has shape {matrix.shape}."
            )
        return cls(matrix, index_of(table), unit)


def centred(values: Array, seen: Array) -> Array:
    """Each entry less the mean of its row, and 0 in a gap."""
    values, counts = jnp.where(seen, values, 0), seen.sum(1, keepdims=True, dtype=values.dtype)
    return jnp.where(seen, values - values.sum(1, keepdims=True) / jnp.maximum(counts, 1), 0)


def occasion_shifts(z: Array, seen: Array, weights: Array, size: Array) -> tuple[Array, Array]:
    """Each column's shift, and the degrees of freedom that they take.

    `z` is `centred`, with variance 1 on `size` degrees of freedom. The shifts are those of a
    two-way analysis of variance, so it does not matter who was measured when. They are 0 until its
    χ² is four sd above its mean, and whole from ten.
    """
    repeated = seen & (seen.sum(1, keepdims=True) > 1)
    weights = weights / jnp.sum(weights * jnp.maximum(seen.sum(1, dtype=z.dtype) - 1, 0))
    totals, counts = matmul(weights, z), matmul(weights, repeated.astype(z.dtype))

    def normal_equations(shifts: Array) -> Array:
        # Adding the same to all shifts changes nothing, so a slight ridge picks one solution.
        return matmul(weights, centred(shifts, seen)) + 1e-5 * counts * shifts

    held = counts > 0
    shifts = jax.scipy.sparse.linalg.cg(
        normal_equations,
        totals - counts * totals.sum() / counts.sum(),
        M=lambda residual: residual / jnp.where(held, counts, 1),
        tol=100 * jnp.finfo(z.dtype).eps,
        maxiter=50,
    )[0]
    columns, explained = held.sum(dtype=z.dtype), jnp.sum(shifts * totals)
    chi_squared = explained * (size - columns + 1) / jnp.maximum(1 - explained, 1e-6)
    used = smoothstep(((chi_squared - columns + 1) / jnp.sqrt(2 * columns - 2) - 4) / 6)
    return used * held * (shifts - jnp.sum(held * shifts) / columns), used * (columns - 1)


def require_additive(
    check: Check, sizes: Array, level: Array, z: Array, seen: Array, weights: Array
) -> Check:
    """Fail if zeros are a part of their own, or if the error's size plainly follows the level.

    `sizes` are the entries' absolute values, `level` the rows' means and `z` the `centred` entries.
    """
    sizes, level, z, weights = jax.lax.stop_gradient((sizes, level, z, weights))

    def total(entries: Array) -> Array:
        return matmul(weights, jnp.sum(seen & entries, 1, dtype=z.dtype))

    # Where values are merely rounded, those next to 0 are about as common as it is.
    zeros, next_size = total(sizes == 0), jnp.where(seen & (sizes > 0), sizes, jnp.inf).min()
    apart = (zeros > 4 * total(sizes == next_size)) & (zeros > total(seen) / 20)
    apart &= (jnp.sum(seen & (sizes == 0)) >= 10) & (next_size < jnp.inf)
    check = check.require(~apart, Status.MANY_ZEROS, 100 * zeros / total(seen))

    counts = seen.sum(1, dtype=z.dtype)
    weights = jnp.where(counts > 1, weights, 0)
    spreads = jnp.abs(z).sum(1) * jax.lax.rsqrt(jnp.maximum(counts * (counts - 1), 1))

    def fifth(level: Array) -> tuple[Array, Array]:
        """The mean spread in the lowest fifth of the rows, and the variance of its logarithm."""

        def within(limit: Array) -> Array:
            return jnp.where(level <= limit, weights, 0)

        low, high = (
            side * jnp.where(weights > 0, side * level, -jnp.inf).max() for side in (-1, 1)
        )
        limit = bisect(lambda x: within(x).sum() < weights.sum() / 5, low, high, 30)
        shares = within(limit + (high - low) * 2.0**-29)
        shares /= shares.sum()
        mean = jnp.sum(shares * spreads) + 1e-3
        # Few rows can agree by chance, so the variance is at least that of one normal pair's.
        return mean, jnp.sum(shares**2 * jnp.maximum((spreads / mean - 1) ** 2, 0.57))

    means, variances = jax.vmap(fifth)(jnp.stack([level, -level]))
    ratio = means.max() / means.min()
    follows = jnp.log(ratio / 2) > 2 * jnp.sqrt(variances.sum())
    return check.require(~follows, Status.UNEVEN_ERRORS, ratio)
