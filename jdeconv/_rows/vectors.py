"""Rows of several variables with normal errors, read and checked one column at a time."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_chunks
from jdeconv._base.containers import CHUNK, numbers, require_unit
from jdeconv._base.isolation import gate
from jdeconv._base.metadata import index_of, labelled, require_one_index, unit_of
from jdeconv._base.pytree import static
from jdeconv._base.status import Result, Status
from jdeconv._base.tracing import is_resident
from jdeconv._laws.families import Normal
from jdeconv._laws.multivariate import (
    MultivariateNormal,
    is_covariance,
    measured_part,
    with_unmeasured,
)
from jdeconv._rows.layout import check_rows
from jdeconv._rows.packing import automatic, stays_on_device
from jdeconv._rows.rows import Rows, observed_rows


class Vectors(Result):
    """Padded rows relative to `offset`. The weights add up to 1.

    Absent rows are 0. So are unmeasured coordinates, and their covariances with the others.
    """

    w: Array
    weights: Array
    offset: Array
    #: The covariance of the error: one for all rows, or one a row.
    cov: Array
    #: The effective number of rows.
    size: Array
    #: The number of devices over which the rows are split.
    devices: int = static(default=1)


def read_vectors(
    w: Any,
    noise: Any,
    weights: Any = None,
    counts: Any = None,
    length: int | None = None,
    partial: bool = False,
) -> Vectors:
    """Check `w`, of shape (n, d), and pad it to at most `length` rows.

    A `partial` sample may have few rows, or constant columns.
    """
    require_one_index({"w": w, "weights": weights, "counts": counts})
    w = automatic(labelled(numbers(w, "w", unit := unit_of(w)), index_of(w), unit))
    cov = automatic(_covariance(noise, w.shape, unit))
    xp: Any = jnp if isinstance(cov, jax.Array) else np
    sds = xp.where(cov.diagonal(axis1=-2, axis2=-1) == np.inf, np.inf, 0).astype(np.float32)

    def one(j: int) -> Rows:
        sd = sds[..., j]
        # Whatever stands for an unmeasured value must not become the offset.
        hidden = xp is np and sd.ndim and not stays_on_device(w) and np.isinf(sd).any()
        values = np.where(np.isinf(sd), np.nan, w[:, j]) if hidden else w[:, j]
        return observed_rows(labelled(values, None, unit), Normal(sd=sd), weights, counts=counts)

    columns = [one(j) for j in range(w.shape[1])]
    cov = _padded(cov, len(columns[0].w), columns[0].dtype)
    data = _checked(columns, cov, length, partial)
    data.check.raise_if_failed(data)
    return data


def _covariance(noise: Any, shape: tuple[int, ...], unit: str | None) -> Any:
    if isinstance(noise, Normal) and np.ndim(noise.sd) == 0:
        require_unit(noise._unit, "The noise", unit)
        noise = MultivariateNormal(noise.sd**2 * np.eye(shape[-1]))
    if not isinstance(noise, MultivariateNormal):
        raise TypeError(
            f"For w of shape {shape}, noise must be jd.noise.MultivariateNormal(cov=), or Normal "
            f"with one sd, but got {type(noise).__name__}. Use jax.vmap for a batch of samples."
        )
    if noise.cov.shape[:-1] not in (shape, shape[1:]):
        raise ValueError(
            f"cov has shape {noise.cov.shape}, but w has {shape[0]} rows and {shape[1]} columns."
        )
    return noise.cov


def _padded(cov: Any, length: int, dtype: np.dtype) -> Any:
    if cov.ndim == 2 or len(cov) == length:
        return cov.astype(dtype)
    if stays_on_device(cov) or is_resident(cov):
        return jnp.pad(cov.astype(dtype), ((0, length - len(cov)), (0, 0), (0, 0)))
    padded = np.zeros((length, *cov.shape[1:]), dtype)
    padded[: len(cov)] = cov
    return padded


@functools.partial(jax.jit, static_argnames=("length", "partial"))
def _checked(columns: list[Rows], cov: Array, length: int | None, partial: bool) -> Vectors:
    stacked, rows = jax.tree.map(lambda *x: jnp.stack(x), *columns), columns[0].rows()
    checks = jax.vmap(lambda column: check_rows(column, partial).check)(stacked)
    # A success records any offset that needs x64, so the column with the largest stands for all.
    farthest = checks.replace(record=checks.record[jnp.abs(checks.record[:, 2]).argmax()])
    check = jax.tree.map(functools.partial(jnp.where, checks.ok.all()), farthest, checks.first())
    cov, measured = measured_part(cov)
    times = 1 if rows.counts is None else rows.counts
    present = (rows.weights > 0) & (times > 0) & measured.any(-1)

    fixed = jax.lax.stop_gradient(cov)
    if cov.ndim == 2:
        bad = present & ~is_covariance(fixed)
    else:
        size = CHUNK if stacked.devices == 1 else len(cov)
        bad = present & ~map_chunks(lambda part, _: is_covariance(part), fixed, size)
        cov = jnp.where(present[:, None, None], cov, 0)
    check = check.counting(present.sum()).require(
        ~bad.any(), Status.BAD_COVARIANCE, bad.argmax(), bad.sum()
    )

    v, w, cov = gate(check.ok, (jnp.where(present, rows.weights, 0), stacked.w.T, cov))
    w = jnp.where(present[:, None] & measured, w, 0)
    v /= jax.lax.stop_gradient(v.max())
    total = jnp.sum(times * v)
    cov = with_unmeasured(cov, measured)
    return Vectors(
        check,
        w[:length],
        (times * v / total)[:length],
        stacked.offset,
        cov[:length] if cov.ndim == 3 else cov,
        total**2 / jnp.sum(times * v**2),
        stacked.devices,
    )
