"""Running a statistic on many samples, a bounded batch at a time, and keeping count of failures."""

import collections
import operator
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from jdeconv._base.compilation import untransformed
from jdeconv._base.containers import column, numbers
from jdeconv._base.status import Check
from jdeconv._laws.noise import Noise
from jdeconv._workflow.resampling import Samples

# A batch holds at most this many refits, and rows. Each refit waits for the slowest in its batch.
_BATCH, _ROWS = 16, 2**22


class Study:
    """A statistic with its columns. Its values are flat, and all NaN where a refit failed."""

    def __init__(
        self, statistic: Callable[..., Any], columns: Any, weights: Any, batch: int | None
    ) -> None:
        if not callable(statistic):
            raise TypeError(f"statistic must be a function of the columns, but got {statistic!r}.")
        self.statistic = statistic
        self.given = [c if isinstance(c, Noise) else numbers(c, "A column") for c in columns]
        shapes = [c.sd.shape if isinstance(c, Noise) else c.shape or (0,) for c in self.given]
        if len(lengths := {shape[0] for shape in shapes if shape}) != 1 or 0 in lengths:
            raise ValueError(f"The columns must have one length above 0, but have shapes {shapes}.")
        (self.rows,) = lengths
        self.weights = None if weights is None else column(weights, "weights", self.rows)
        self.batch = min(_BATCH, max(1, _ROWS // self.rows)) if batch is None else batch
        if operator.index(self.batch) < 1:
            raise ValueError(f"batch_size must be 1 or more, but got {batch}.")
        self.made, self.failed = 0, jnp.int32(0)
        self.causes = collections.Counter[str]()

    def refit(self, samples: Samples) -> Array:
        """The statistic of each sample, along the first axis."""
        given, weights = jax.device_put((self.given, self.weights))

        def batch(numbers: Any) -> Array:
            return jax.vmap(self._flat)(*_taken(given, weights, samples.draw, numbers))

        batches = -(-samples.size // self.batch)
        numbers = np.resize(np.arange(samples.size, dtype=np.int32), (batches, self.batch))
        if untransformed():
            # The estimators are compiled already. A jit around a new statistic would redo them.
            shown = tqdm(numbers, unit="batch", delay=2, leave=False, disable=None)
            found = np.concatenate([batch(part) for part in shown])[: samples.size]
            for k in np.flatnonzero(~np.isfinite(found).all(1)):
                found[k] = self._alone(*samples.draw(jnp.int32(k)), first=not (self.made or k))
            values = jnp.asarray(found)
        else:
            values = jnp.concatenate(jax.lax.map(jax.checkpoint(batch), numbers))[: samples.size]
        values, failed = _masked(values)
        self.made, self.failed = self.made + samples.size, self.failed + failed
        return values

    def report(self, check: Check) -> None:
        """Raise if too many refits failed, and warn if any did."""
        causes = " ".join(f"{count} times: {cause}" for cause, count in self.causes.most_common(3))
        try:
            check.raise_if_failed()
        except ValueError as error:
            raise ValueError(f"{error} {causes}") from None
        if self.failed:
            count = f"{self.failed} of {self.made - 1} refits failed"
            warnings.warn(f"{count}, and the interval rests on the others. {causes}", stacklevel=3)

    def _flat(self, columns: list[Any], weights: Any) -> Array:
        value = self.statistic(*columns, **({} if weights is None else {"weights": weights}))
        flat, unravel = ravel_pytree(jax.tree.map(lambda leaf: 1.0 * jnp.asarray(leaf), value))
        if not self.made:
            self.size, self.unravel = flat.size, unravel
        if flat.size != self.size or not flat.size:
            raise ValueError(
                "statistic must return the same number of values, at least one, for any number of "
                "rows. Evaluate the fit at fixed points."
            )
        return flat

    def _alone(self, rows: Array, factor: Any, first: bool) -> Any:
        """A plain call can refine its grid, and otherwise names its failure."""
        taken = _take(self.given, self.weights, np.asarray(rows), np.asarray(factor))
        try:
            value = self._flat(*taken)
            if not np.isfinite(value).all():
                raise ValueError("The statistic is NaN or infinite.")
        except ValueError as error:
            if first:
                raise
            # Figures differ from one refit to the next.
            alike = (cause for cause in self.causes if cause[:16] == str(error)[:16])
            self.causes[next(alike, str(error))] += 1
            return np.nan
        return value


def _take(given: list[Any], weights: Any, rows: Any, factor: Any) -> tuple[list[Any], Any]:
    def one(values: Any) -> Any:
        if not isinstance(values, Noise):
            return values[rows]
        return values.replace(sd=values.sd[rows]) if values.sd.ndim else values

    return list(map(one, given)), None if weights is None else weights[rows] * factor


@jax.jit
def _taken(given: list[Any], weights: Any, draw: Any, numbers: Array) -> tuple[list[Any], Any]:
    return jax.vmap(lambda k: _take(given, weights, *draw(k)))(numbers)


@jax.jit
def _masked(values: Array) -> tuple[Array, Array]:
    sound = jnp.isfinite(values).all(1, keepdims=True)
    return jnp.where(sound, values, jnp.nan), jnp.sum(~sound, dtype=jnp.int32)
