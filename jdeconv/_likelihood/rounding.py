"""Finding rounded and heaped values, each of which says only that W lay in an interval."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.histogram import Histogram

# So many rows at one value could not be a resample's copies of one row.
_TIES = 6


class Rounding(Pytree):
    """Intervals in rising order, with their two ends along the first axis. They may be empty.

    Rounded rows make isolated peaks, evenly spaced or not, and each reaches halfway to the next.
    Heaps are evenly spaced peaks that stand above the finer values between them. It is not known
    which of a heap's rows were rounded, so all the rows nearest to it share its interval.
    """

    ends: Any
    #: The commonest value if it is a lone point mass, and otherwise infinite.
    atom: Any

    @classmethod
    def none(cls, histogram: Histogram) -> Self:
        never = np.full((2, len(histogram.x) // 4), np.inf, histogram.x.dtype)
        return cls(never, never[0, 0])

    @classmethod
    def of(cls, histogram: Histogram) -> Self:
        x, counts = histogram.x, histogram.counts
        fixed = jax.lax.stop_gradient(counts)
        peak = (fixed > jnp.roll(fixed, 1)) & (fixed >= jnp.roll(fixed, -1)) & (fixed > 0.01)
        (index,) = jnp.nonzero(peak, size=len(x) // 4, fill_value=0)
        real, near = index > 0, jnp.clip(index + np.arange(-4, 5)[:, None], 0, len(x) - 1)
        core = jnp.where(real, counts[near[2:-2]], 0)
        mass = core.sum(0)
        at = jnp.sum(core * x[near[2:-2]], 0) / jnp.where(real, mass, 1)

        isolated = (mass > _TIES) & (mass > 0.9 * fixed[near].sum(0))
        ends = jnp.where(isolated.sum() >= 3, _halfway(at, real, isolated), jnp.inf)
        beside = jnp.stack([jnp.roll(mass, shift) for shift in (-2, -1, 1, 2)]).max(0)
        heap = mass > 1.3 * beside + 3 * jnp.sqrt(jax.lax.stop_gradient(mass))
        heaped, cells = _heaps(at, jnp.where(heap, mass - beside, 0))
        atom = jnp.where(isolated[jnp.argmax(mass)], at[jnp.argmax(mass)], jnp.inf)
        found = jnp.where(heaped, cells, ends), atom
        return cls(*(jnp.where(histogram.tied, part, jnp.inf) for part in found))

    def __call__(self, x: Array) -> Array:
        """The ends of the interval that holds each x, or x itself where none does."""
        ends = self.ends[:, jnp.searchsorted(self.ends[1, :-1], x)]
        return jnp.where((x >= ends[0]) & (x <= ends[1]), ends, x)

    def moved(self, limit: Array, side: int, kept: bool) -> Array:
        """The limit on W that amounts to this one, on its rounded value, for the lower `side` or
        the upper. A value on the limit may be `kept`."""
        low, high = self.ends
        atoms = jnp.where(
            high < jnp.inf, (low + high) / 2 + (high - low) * side * (0.01 - 0.02 * kept), jnp.inf
        )
        low, high = self.ends[
            :, jnp.clip(jnp.searchsorted(atoms, limit) - (side > 0), 0, len(low) - 1)
        ]
        edge = high if side > 0 else low
        return jnp.where(jnp.abs(edge - limit) < high - low, edge, limit)


def _halfway(at: Array, real: Array, isolated: Array) -> Array:
    """The reach of each peak, which a gap beside an outlier does not stretch."""
    gaps = jnp.where(real[1:], jnp.diff(at), jnp.inf)
    sides = jnp.stack([jnp.append(jnp.inf, gaps), jnp.append(gaps, jnp.inf)])
    step = sides.min(0)
    step = jnp.minimum(step, jnp.max(jnp.where(isolated & (step < jnp.inf), step, 0)))
    sides = jnp.where(sides < 1.9 * step, sides, step)
    return jnp.where(real, at + sides * np.array([[-0.5], [0.5]], at.dtype), jnp.inf)


def _heaps(at: Array, excess: Array) -> tuple[Array, Array]:
    """Whether the peaks with most `excess` lie on a lattice, and the cells of that lattice."""
    # Where multiples of 5 are heaped as well as those of 10, the largest heaps set the step.
    size, chosen = jax.lax.top_k(excess, 3)
    distances = at - at[chosen[0]]
    step = jnp.where(size[2] > 0, jnp.abs(distances[chosen[1:]]).min(), 1)
    k = jnp.round(jax.lax.stop_gradient(distances / step))
    fits = jnp.where(jnp.abs(distances / step - k) < 0.05, excess, 0)
    heaped = (jnp.sum(fits > 0) >= 3) & (fits.sum() > 0.6 * excess.sum())
    step = jnp.sum(fits * k * distances) / jnp.where(heaped, jnp.sum(fits * k**2), 1)
    cells = np.arange(len(at)) - len(at) // 2 + np.array([[-0.5], [0.5]])
    return heaped, at[chosen[0]] + step * cells.astype(at.dtype)
