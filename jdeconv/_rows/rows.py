"""The rows of a data set, checked for type and shape, and visited in chunks."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import add, fold_chunks, map_chunks
from jdeconv._base.containers import CHUNK, column, padded_size, require_unit, working_dtype
from jdeconv._base.metadata import require_one_index, unit_of
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Status, explain
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._rows.covariates import Terms
from jdeconv._rows.packing import (
    automatic,
    bulk,
    cast,
    devices_of,
    largest,
    packed,
    stays_on_device,
)

T = TypeVar("T")


class Chunk(Pytree):
    """Some rows, as columns of one length. Padding has weight 0."""

    w: Array
    noise: Any
    weights: Array
    y: Array | None
    #: How many times each row occurred, if not once.
    counts: Array | None = None
    covariates: tuple[Array, ...] = ()
    others: dict[str, Array] | None = None

    @property
    def present(self) -> Array:
        """Which rows carry information."""
        present = (self.weights != 0) & self.noise.informative
        return present if self.counts is None else present & (self.counts != 0)

    def keep(self, kept: Array) -> Self:
        """These rows, with all others set to 0 so that NaN in them reaches no sum or gradient."""

        def cleared(values: Any) -> Any:
            return jnp.where(kept, values, 0)

        return self.map_columns(cleared)

    def map_columns(self, function: Callable[[Array], Array]) -> Self:
        """These rows, with a function applied to each column, the law's included."""
        own = jax.tree.map(function, self.replace(noise=None))
        return own.replace(noise=self.noise.map_columns(function))

    @property
    def unbiased(self) -> Array:
        """W less the mean of its error."""
        return self.w if getattr(self.noise, "symmetric", True) else self.w - self.noise.mean


class Rows(Pytree):
    """All the rows, at the working precision.

    Columns that arrive on the host are padded to one of a few lengths, so that a loop over
    samples seldom compiles. `w` and `y` are then relative to offsets taken from their bulk, and
    `weights` are in units of exp(log_unit), so that rounding to float32 loses nothing that matters.
    """

    w: Array
    noise: Any
    weights: Array | None
    y: Array | None
    count: Any
    offset: Any
    y_offset: Any
    log_unit: Any
    counts: Array | None = None
    #: One column for each label of the `terms`.
    covariates: tuple[Array, ...] = ()
    terms: Terms | None = None
    #: The number of devices over which the rows are split.
    devices: int = static(default=1)
    #: The unit that w came with.
    unit: str | None = static(default=None)
    #: Further columns by name, such as times. They are not shifted, and `check_rows` skips them.
    others: dict[str, Array] | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.w.dtype

    @property
    def per_row(self) -> bool:
        """Whether each row has a law of its own."""
        return bool(self.noise.columns())

    def rows(self) -> Chunk:
        """Every row at once, padding included."""
        return self._rows(self._columns(), 0)

    def fold(
        self,
        visit: Callable[[Chunk], T],
        combine: Callable[[T, T], T] = add,
        start: T | None = None,
        chunk: int = CHUNK,
    ) -> T:
        """Add up the results for chunks of rows, or `combine` them from `start`."""
        if self.devices > 1 and len(self.w) % self.devices == 0:
            return self._on_devices(lambda part: part.fold(visit, combine, start, chunk), combine)
        return fold_chunks(lambda *c: visit(self._rows(*c)), self._columns(), chunk, combine, start)

    def map(self, visit: Callable[[Chunk], T], chunk: int = CHUNK) -> T:
        """Compute something for each row, padding included, a chunk at a time."""
        return map_chunks(lambda *c: visit(self._rows(*c)), self._columns(), chunk)

    def _on_devices(self, fold: Callable[[Self], T], combine: Callable[[T, T], T]) -> T:
        """Let each device fold its own rows, so that only the results travel."""
        devices = self.devices
        length = len(self.w) // devices

        def local(columns: Any) -> T:
            own, noise = columns[0], self.noise.with_columns(columns[1])
            return fold(self.replace(**own, noise=noise, count=length, devices=1))

        parts = jax.vmap(local)(jax.tree.map(lambda x: x.reshape(devices, -1), self._columns()))
        each = [jax.tree.map(operator.itemgetter(i), parts) for i in range(devices)]
        return functools.reduce(combine, each)

    def _columns(self) -> tuple[Any, ...]:
        names = "w", "weights", "y", "counts", "covariates", "others"
        return {name: getattr(self, name) for name in names}, self.noise.columns()

    def _rows(self, columns: Any, first: Any) -> Chunk:
        chunk = Chunk(**columns[0], noise=self.noise.with_columns(columns[1]))
        w, weights = chunk.w, chunk.weights
        real = jnp.arange(len(w)) < self.count - first
        weights = real.astype(w.dtype) if weights is None else jnp.where(real, weights, 0)
        return chunk.replace(weights=weights)


def make_rows(
    w: Any, noise: Any, weights: Any = None, y: Any = None, offset: float | None = None
) -> Rows:
    """`observed_rows`, for an estimator that needs an additive error of one shape."""
    if isinstance(noise, Observation) and (
        not isinstance(noise, Noise) or noise.columns().keys() - {"sd"}
    ):
        raise TypeError(
            "This needs an additive error whose rows differ at most in sd, but got "
            f"{type(noise).__name__}. Use jd.density or jd.regression, which take any observation."
        )
    return observed_rows(w, noise, weights, y, offset=offset)


def observed_rows(
    w: Any,
    noise: Any,
    weights: Any = None,
    y: Any = None,
    counts: Any = None,
    offset: float | None = None,
    covariates: Any = None,
    terms: Terms | None = None,
    others: dict[str, Any] | None = None,
) -> Rows:
    """Check the columns' types and shapes. `check_rows` checks their values.

    Chunks of one data set share a given `offset`, and may be empty. New rows for a fit have their
    `covariates` read by its `terms`.
    """
    if covariates is not None and terms is None:
        terms = Terms.of(covariates)
    table = {f"covariate {k}": x for k, x in terms.columns(covariates).items()} if terms else {}
    named = table | (others or {})
    given, noise, unit = aligned(w, noise, weights=weights, y=y, counts=counts, **named)
    given, fields = (
        {k: automatic(x) for k, x in part.items()} for part in (given, noise.columns())
    )
    count, dtype = len(given["w"]), working_dtype(given["w"])
    if count == 0 and offset is None:
        raise ValueError(explain(Status.TOO_FEW_ROWS, 0, 2))
    w, weights, y, counts = map(given.get, ("w", "weights", "y", "counts"))
    resident = any(map(stays_on_device, (*given.values(), *fields.values())))
    size = count if resident else padded_size(count)
    if offset is None:
        # A limit that is already rounded would no longer equal the w that is at it.
        moves = noise.additive and not (noise.limits and _has_rounded_leaves(noise))
        offset = bulk(w, counts if weights is None else weights, dtype) if moves else 0
    offset, y_offset, top = dtype.type(offset), bulk(y, weights, dtype), largest(weights)

    def pack(values: Any, less: Any = 0) -> Any:
        return packed(values, size, dtype, np.subtract, less)

    shared = _shifted(noise.with_columns(dict.fromkeys(fields)), offset)
    noise = jax.tree.map(lambda leaf: cast(leaf, dtype, unit), shared).with_columns(
        {k: pack(x, offset if k.split(".")[-1] in noise.limits else 0) for k, x in fields.items()}
    )
    if terms and terms.offsets is None:
        terms = terms.replace(offsets=tuple(bulk(given[k], weights, dtype) for k in table))
    return Rows(
        pack(w, offset),
        noise,
        packed(weights, size, dtype, np.divide, top),
        pack(y, y_offset),
        np.int32(count),
        offset,
        y_offset,
        dtype.type(np.log(top)),
        pack(counts),
        tuple(map(pack, map(given.get, table), terms.offsets)) if terms else (),
        terms,
        devices_of(w),
        unit,
        {name: pack(given[name]) for name in others} if others else None,
    )


def aligned(w: Any, noise: Any, **others: Any) -> tuple[dict[str, Any], Any, str | None]:
    """The given columns by name, and the law, as plain arrays whose rows match. Then w's unit."""
    if not isinstance(noise, Observation):
        raise TypeError(
            f"noise must be an error law such as jd.noise.Normal(sd=0.5), but got {noise!r}."
        )
    given = {"w": w} | {name: x for name, x in others.items() if x is not None}
    unit, fields = unit_of(w), noise.columns()
    first = column(w, "w", unit=unit)
    # y has a unit of its own, and that of weights cancels.
    arrays = {
        name: column(x, name, len(first), None if name == "counts" else unit_of(x))
        for name, x in given.items()
        if name != "w"
    }
    law = noise.with_columns({k: column(x, k, len(first), unit) for k, x in fields.items()})
    require_one_index(given | fields)
    require_unit(noise._unit, "The noise", unit)
    return {"w": first} | arrays, law.replace(_unit=None), unit


def _has_rounded_leaves(noise: Observation) -> bool:
    return any(isinstance(x, jax.Array) or x.dtype.itemsize < 8 for x in jax.tree.leaves(noise))


def _shifted(noise: Observation, offset: Any) -> Observation:
    """The law with its shared limits measured from an offset, as w is."""

    def one(path: Any, leaf: Any) -> Any:
        return leaf - offset if getattr(path[-1], "name", None) in noise.limits else leaf

    return jax.tree.map_with_path(one, noise) if noise.limits and offset else noise


def given_y(y: Any) -> Any:
    """y, which a sample would otherwise take to be absent if it were None."""
    if y is None:
        raise TypeError("y must hold real numbers, but got None.")
    return y


def column_y(rows: Chunk | Rows) -> Array:
    """The response of rows that are known to have one."""
    assert rows.y is not None
    return rows.y
