"""Running a statistic on many samples, and keeping count of failures."""

import collections
import sys
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jdeconv._workflow.columns import as_jax
from jdeconv._workflow.resampling import Samples
from jdeconv._workflow.statistic import Statistic

_UNEVEN = (
    "Without weights, resamples of these strata differ in their number of rows, and only plain "
    "calls can take that. Pass weights, of 1 if all rows count alike, and use them in statistic."
)


class Refitter:
    """Its values are flat, and all NaN where a refit failed. Without `batch`, calls are plain."""

    def __init__(self, statistic: Statistic, batch: int | None) -> None:
        self.statistic, self.batch = statistic, batch
        self.made = 0
        self.failed: Any = np.int32(0)
        self.causes = collections.Counter[str]()

    def refit(self, samples: Samples) -> Any:
        """The statistic of each sample, along the first axis."""
        values = self._values(samples, self.causes)
        self.made += samples.size
        self.failed += (values[:, 0] != values[:, 0]).sum(dtype=np.int32)
        return values

    def probe(self, samples: Samples) -> Any:
        """`refit` for samples on which the statistic may well fail, and that does not count."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._values(samples, None)
        except (ValueError, TypeError, IndexError):
            # It cannot be traced with so few rows.
            entries = self.statistic.entries
            return np.full((samples.size, entries.size), np.nan, entries.dtype)

    def _values(self, samples: Samples, causes: collections.Counter[str] | None) -> Any:
        if self.statistic.jitted and not samples.alike:
            raise TypeError(_UNEVEN)
        if not self.statistic.plain:
            one = jax.checkpoint(lambda k: self.statistic.of(*samples.draw(k)))
            values = jnp.concatenate(jax.lax.map(jax.vmap(one), self._batches(samples)))
            values = values[: samples.size]
            return jnp.where(jnp.isfinite(values).all(1, keepdims=True), values, jnp.nan)
        found = np.full((samples.size, self.statistic.entries.size), np.nan)
        if self.batch and samples.alike:
            found = self._batched(samples, found)
        # A plain call can refine its grid, and otherwise names its failure.
        for k in progress(np.flatnonzero(~np.isfinite(found).all(1)), "refit"):
            found[k] = self._alone(samples, k, causes)
        return found

    def _batches(self, samples: Samples) -> np.ndarray:
        batch = min(self.batch or 1, samples.size)
        return np.resize(np.arange(samples.size), (-(-samples.size // batch), batch))

    def _batched(self, samples: Samples, otherwise: np.ndarray) -> np.ndarray:
        """The refits under `vmap`, if the statistic can be traced and then means the same."""
        try:
            given = as_jax(self.statistic.given)
            # The estimators are compiled once. A `jit` around each new statistic would redo them.
            run = jax.vmap(lambda rows, factor: self.statistic.of(rows, factor, given))
            parts = [
                run(*map(np.array, zip(*map(samples.draw, batch), strict=True)))
                for batch in progress(self._batches(samples), "batch")
            ]
        except Exception:
            self.batch = None
            return otherwise
        found = np.concatenate(parts, dtype=float)[: samples.size]
        spread = np.ma.masked_invalid(found).std(0).filled(0)
        gap = np.abs(found[0] - self._alone(samples, 0, collections.Counter()))
        return found if np.all(gap <= 0.05 * spread + 1e-4 * spread.max()) else otherwise

    def _alone(self, samples: Samples, k: int, causes: collections.Counter[str] | None) -> Any:
        """Without `causes` to count, an entry that is missing does not fail the others."""
        try:
            found = self.statistic.of(*samples.draw(k))
            if causes is None or np.isfinite(found).all():
                return np.where(np.isfinite(found), found, np.nan)
            cause = "The statistic is NaN or infinite, or lacks a label."
        except MemoryError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, ValueError) else repr(error)
        # Figures differ from one refit to the next.
        if causes is not None:
            causes[next((known for known in causes if known[:16] == cause[:16]), cause)] += 1
        return np.nan


def progress(steps: Any, unit: str) -> Any:
    """These steps, with a bar in a terminal or a notebook once they have taken two seconds."""
    hidden = {} if "ipykernel" in sys.modules else {"disable": None}
    return tqdm(steps, unit=unit, delay=2, leave=False, **hidden)
