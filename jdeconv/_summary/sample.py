"""The rows of a data set, checked for type and shape, and visited in chunks."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.columns import CHUNK, column, padded_size, working_dtype
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Status, explain
from jdeconv._laws.noise import Noise
from jdeconv._summary.packing import (
    automatic,
    bulk,
    cast,
    devices_of,
    largest,
    packed,
    stays_on_device,
)

T = TypeVar("T")


class Rows(Pytree):
    """Some rows, as columns of one length. Padding has weight 0."""

    w: Array
    noise: Noise
    weights: Array
    y: Array | None

    @property
    def present(self) -> Array:
        """Which rows carry information."""
        return (self.weights != 0) & (self.noise.sd != jnp.inf)

    def keep(self, kept: Array) -> Self:
        """These rows, with all others set to 0 so that NaN in them reaches no sum or gradient."""

        def cleared(values: Any) -> Any:
            return values if values is None or values.ndim == 0 else jnp.where(kept, values, 0)

        noise = self.noise.replace(sd=cleared(self.noise.sd))
        return type(self)(cleared(self.w), noise, cleared(self.weights), cleared(self.y))

    @property
    def unbiased(self) -> Array:
        """W less the mean of its error."""
        return self.w if self.noise.symmetric else self.w - self.noise.mean


class Sample(Pytree):
    """All the rows, at the working precision.

    Columns that arrive on the host are padded to one of a few lengths, so that a loop over
    samples seldom compiles. `w` and `y` are then relative to offsets taken from their bulk, and
    `weights` are in units of exp(log_unit), so that rounding to float32 loses nothing that matters.
    """

    w: Array
    noise: Noise
    weights: Array | None
    y: Array | None
    count: Any
    offset: Any
    y_offset: Any
    log_unit: Any
    #: The number of devices over which the rows are split.
    devices: int = static(default=1)

    @property
    def dtype(self) -> np.dtype:
        return self.w.dtype

    @property
    def per_row(self) -> bool:
        """Whether each row has an error size of its own."""
        return self.noise.sd.ndim > 0

    def rows(self) -> Rows:
        """Every row at once, padding included."""
        return self._rows(self._columns(), 0)

    def fold(
        self,
        visit: Callable[[Rows], T],
        combine: Callable[[T, T], T] | None = None,
        start: T | None = None,
        chunk: int = CHUNK,
    ) -> T:
        """Visit the rows a chunk at a time, and add up the results, or `combine` them from `start`.

        Memory does not grow with the number of rows, in reverse mode either.
        """
        combine = combine or (lambda a, b: jax.tree.map(jnp.add, a, b))
        if self.devices > 1 and len(self.w) % self.devices == 0:
            return self._on_devices(lambda part: part.fold(visit, combine, start, chunk), combine)
        if len(self.w) <= chunk:
            return visit(self.rows())
        columns, firsts = self._chunks(chunk)

        @jax.checkpoint
        def step(total: T, piece: Any) -> tuple[T, None]:
            return combine(total, visit(self._rows(*piece))), None

        if start is None:
            one = jax.tree.map(lambda values: values[0], columns)
            start = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, self._rows(one, 0)))
        return jax.lax.scan(step, start, (columns, firsts))[0]

    def map(self, visit: Callable[[Rows], T], chunk: int = CHUNK) -> T:
        """Compute something for each row, padding included, a chunk at a time."""
        if len(self.w) <= chunk:
            return visit(self.rows())
        step = jax.checkpoint(lambda piece: visit(self._rows(*piece)))
        pieces = jax.lax.map(step, self._chunks(chunk))
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: len(self.w)], pieces)

    def _on_devices(self, fold: Callable[[Self], T], combine: Callable[[T, T], T]) -> T:
        """Let each device fold its own rows, so that only the results travel."""
        devices = self.devices
        length = len(self.w) // devices

        def local(columns: Any) -> T:
            w, sd, weights, y = columns
            noise = self.noise if sd is None else self.noise.replace(sd=sd)
            return fold(
                self.replace(w=w, noise=noise, weights=weights, y=y, count=length, devices=1)
            )

        parts = jax.vmap(local)(jax.tree.map(lambda x: x.reshape(devices, -1), self._columns()))
        each = [jax.tree.map(operator.itemgetter(i), parts) for i in range(devices)]
        return functools.reduce(combine, each)

    def _columns(self) -> tuple[Any, ...]:
        return self.w, self.noise.sd if self.per_row else None, self.weights, self.y

    def _chunks(self, chunk: int) -> tuple[Any, Array]:
        def split(values: Array) -> Array:
            return jnp.pad(values, (0, -len(values) % chunk)).reshape(-1, chunk)

        return jax.tree.map(split, self._columns()), jnp.arange(0, len(self.w), chunk)

    def _rows(self, columns: Any, first: Any) -> Rows:
        w, sd, weights, y = columns
        real = jnp.arange(len(w)) < self.count - first
        weights = real.astype(w.dtype) if weights is None else jnp.where(real, weights, 0)
        return Rows(w, self.noise if sd is None else self.noise.replace(sd=sd), weights, y)


def make_sample(
    w: Any, noise: Noise, weights: Any = None, y: Any = None, offset: float | None = None
) -> Sample:
    """Check the columns' types and shapes. Their values are checked when they are surveyed.

    Chunks of one data set share a given `offset`, and may be empty.
    """
    if not isinstance(noise, Noise):
        raise TypeError(
            f"noise must be an error law such as jd.noise.Normal(sd=0.5), but got {noise!r}."
        )
    w = column(w, "w")
    count, dtype = len(w), working_dtype(w)
    if count == 0 and offset is None:
        raise ValueError(explain(Status.TOO_FEW_ROWS, 0, 2))
    sd = column(noise.sd, "sd", count) if np.ndim(noise.sd) else None
    weights = None if weights is None else column(weights, "weights", count)
    y = None if y is None else column(y, "y", count)

    w, sd, weights, y = given = list(map(automatic, (w, sd, weights, y)))
    size = count if any(map(stays_on_device, given)) else padded_size(count)
    offset = bulk(w, weights, dtype) if offset is None else dtype.type(offset)
    y_offset, devices = bulk(y, weights, dtype), devices_of(w)
    unit = largest(weights)
    w, y = (
        packed(w, size, dtype, np.subtract, offset),
        packed(y, size, dtype, np.subtract, y_offset),
    )
    weights, sd = (
        packed(weights, size, dtype, np.divide, unit),
        packed(sd, size, dtype, np.add, 0),
    )

    noise = jax.tree.map(lambda leaf: cast(leaf, dtype), noise.replace(sd=None)).replace(
        sd=cast(noise.sd, dtype) if sd is None else sd
    )
    return Sample(
        w, noise, weights, y, np.int32(count), offset, y_offset, dtype.type(np.log(unit)), devices
    )
