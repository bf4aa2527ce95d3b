"""Running a statistic on many samples, and keeping count of failures."""

import collections
import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from jdeconv._base.containers import column, numbers, whole
from jdeconv._base.metadata import labelled, unit_of
from jdeconv._base.status import Check, FailedError
from jdeconv._base.tracing import untransformed
from jdeconv._laws.observation import Observation
from jdeconv._workflow.resampling import Samples

# A batch holds at most this many refits, and rows. Each refit waits for the slowest in its batch.
_BATCH, _ROWS = 16, 2**22
# What a statistic raises on a sample whose size or values it cannot take.
_UNFIT = (ValueError, TypeError, IndexError)


class Refitter:
    """A statistic with its columns. Its values are flat, and all NaN where a refit failed."""

    def __init__(
        self, statistic: Callable[..., Any], columns: Any, weights: Any, batch: int | None
    ) -> None:
        if not callable(statistic):
            raise TypeError(f"statistic must be a function of the columns, but got {statistic!r}.")
        self.statistic, self.plain = statistic, untransformed()
        self.given = [self._kept(values) for values in columns]
        shapes = [x.shape for x in per_row(self.given).values()]
        if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
            raise ValueError(f"The columns must have one length above 0, but have shapes {shapes}.")
        self.rows = shapes[0][0]
        if weights is not None:
            weights = column(weights, "weights", self.rows, unit_of(weights))
        self.weights = weights
        # On a CPU, plain calls are as fast as a batch, and compile nothing new.
        self.batched = batch is not None or not self.plain or jax.default_backend() != "cpu"
        most = min(_BATCH, max(1, _ROWS // self.rows))
        self.batch = most if batch is None else whole(batch, "batch_size", 1)
        self.made, self.failed, self.size = 0, jnp.int32(0), 0
        self.causes = collections.Counter[str]()

    def begin(self, rows_move: bool) -> None:
        """Run the statistic on the data. If rows are to move, none may hide in its closure."""
        try:
            self._trial(self.rows)
        except (AttributeError, jax.errors.JAXTypeError):
            # It may be written for JAX's arrays alone.
            self.given, self.weights = jax.tree.map(jnp.asarray, (self.given, self.weights))
            self._trial(self.rows)
        try:
            if rows_move and self.rows > 2:
                self._trial(self.rows - 1)
        except FailedError:
            pass
        except _UNFIT as error:
            raise ValueError(
                "statistic fails with one row fewer, so it seems to hold a column of its own, "
                "which would not follow the resampled rows. Pass all that has one entry a row as "
                f"a column, a law with one sd a row too. The failure was: {error}"
            ) from error

    def refit(self, samples: Samples) -> Array:
        """The statistic of each sample, along the first axis."""
        values, failed = _masked(self._values(samples, self.causes))
        self.made, self.failed = self.made + samples.size, self.failed + failed
        return values

    def probe(self, samples: Samples) -> Array:
        """`refit` for samples on which the statistic may well fail, and that does not count."""
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(*_UNFIT):
            return jax.lax.stop_gradient(_masked(self._values(samples, collections.Counter()))[0])
        return jnp.full((samples.size, self.size), jnp.nan)

    def report(self, check: Check) -> None:
        """Raise if too many refits failed, and warn if any did."""
        causes = " ".join(f"{count} times: {cause}" for cause, count in self.causes.most_common(3))
        try:
            check.raise_if_failed()
        except ValueError as error:
            raise ValueError(f"{error} {causes}") from None
        if self.failed:
            count = f"{self.failed} of {self.made - 1} refits failed"
            warnings.warn(f"{count}, and the interval rests on the others. {causes}", stacklevel=4)

    def _kept(self, values: Any) -> Any:
        """A law or a quantity as it is, so that the statistic sees its unit, or else an array."""
        if isinstance(values, Observation):
            return values.map_columns(lambda x: numbers(x, "A column", values._unit))
        unit = unit_of(values) if self.plain else None
        array = numbers(values, "A column", unit)
        return values if unit and hasattr(values, "shape") else labelled(array, None, unit)

    def _trial(self, rows: int) -> None:
        def run() -> Array:
            return self._flat(*_take(self.given, self.weights, np.arange(rows), 1))

        run() if self.plain else jax.eval_shape(run)

    def _values(self, samples: Samples, causes: collections.Counter[str]) -> Any:
        if self.batched and not any(map(unit_of, self.given)):
            given, weights = jax.tree.map(jnp.asarray, (self.given, self.weights))
            one = jax.checkpoint(lambda k: self._flat(*_take(given, weights, *samples.draw(k))))
            batch = min(self.batch, samples.size)
            batches = np.resize(np.arange(samples.size), (-(-samples.size // batch), batch))
            values = jnp.concatenate(jax.lax.map(jax.vmap(one), batches))[: samples.size]
            if not self.plain:
                return values
            found = np.array(values)
        else:
            found = np.full((samples.size, self.size), np.nan, self.dtype)
        # A plain call can refine its grid, and otherwise names its failure.
        missing = np.flatnonzero(~np.isfinite(found).all(1))
        for k in tqdm(missing, unit="refit", delay=2, leave=False, disable=None):
            try:
                rows, factor = jax.device_get(_drawn(samples.draw, k))
                found[k] = self._flat(*_take(self.given, self.weights, rows, factor))
                if not np.isfinite(found[k]).all():
                    raise ValueError("The statistic is NaN or infinite.")
            except ValueError as error:
                # Figures differ from one refit to the next.
                alike = (cause for cause in causes if cause[:16] == str(error)[:16])
                causes[next(alike, str(error))] += 1
        return found

    def _flat(self, columns: list[Any], weights: Any) -> Array:
        value = self.statistic(*columns, **({} if weights is None else {"weights": weights}))
        flat, unravel = ravel_pytree(jax.tree.map(_real, value))
        if not self.size:
            self.size, self.dtype, self.unravel = flat.size, flat.dtype, unravel
        if flat.size != self.size or not flat.size:
            raise ValueError(
                "statistic must return the same number of values, at least one, for any number of "
                "rows. Evaluate the fit at fixed points."
            )
        return flat


def per_row(columns: Any) -> dict[str, Any]:
    """All that has one entry a row, by name, the columns of each law included."""
    found: dict[str, Any] = {}
    for i, values in enumerate(columns, 1):
        parts = values.columns() if isinstance(values, Observation) else {"": values}
        found |= {f"column {i} {name}".strip(): x for name, x in parts.items()}
    return found


def _real(leaf: Any) -> Array:
    return 1.0 * jnp.asarray(numbers(leaf, "The statistic", unit_of(leaf)))


def _take(given: list[Any], weights: Any, rows: Any, factor: Any) -> tuple[list[Any], Any]:
    def one(values: Any) -> Any:
        return values.map_columns(one) if isinstance(values, Observation) else values[rows]

    return list(map(one, given)), None if weights is None else weights[rows] * factor


@jax.jit
def _drawn(draw: Any, k: Any) -> tuple[Array, Any]:
    return draw(k)


@jax.jit
def _masked(values: Array) -> tuple[Array, Array]:
    sound = jnp.isfinite(values).all(1, keepdims=True)
    return jnp.where(sound, values, jnp.nan), jnp.sum(~sound, dtype=jnp.int32)
