"""The bounds of X."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers, points
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_traced
from jdeconv._fits.density import Points
from jdeconv._likelihood.histogram import Histogram, Units


class Support(Pytree):
    """The lower and the upper bound, which may be infinite, and whether each might not be."""

    ends: Points
    bounded: tuple[bool, bool] = static()
    #: Whether a law may have narrowed them without declaring it.
    narrowed: bool = static(default=False)

    @classmethod
    def of(cls, given: Any, dtype: np.dtype, unit: str | None) -> Self:
        """A user's pair of bounds, or None."""
        given = (None, None) if given is None else given
        if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != 2:
            raise TypeError(
                f"support must be a pair such as (0, 1) or (0, None), but got {given!r}."
            )
        low, high = (
            numbers(absent if bound is None else bound, "support", unit)
            for bound, absent in zip(given, (-np.inf, np.inf), strict=True)
        )
        if low.ndim or high.ndim:
            raise ValueError(f"Each bound of support must be one number, but got {given!r}.")
        bounded = is_traced(low) or float(low) != -np.inf, is_traced(high) or float(high) != np.inf
        stack: Any = jnp.stack if is_traced(low, high) else np.stack
        return cls(points(stack([low * 1.0, high * 1.0]), dtype), bounded)

    def within(self, declared: tuple[float, float], ends: Array) -> Self:
        """These bounds, narrowed to the `ends` of a law, of which some were `declared`."""
        inner = jnp.stack([self.ends[0][0] < ends[0], self.ends[0][1] > ends[1]])
        low, high = np.isfinite(declared) | self.bounded
        ends = jnp.where(inner, ends, self.ends[0].astype(ends.dtype))
        return self.replace(ends=(ends, None), bounded=(bool(low), bool(high)), narrowed=True)

    def limits(self, units: Units) -> Array:
        """The bounds in these units, where infinity is only very far."""
        ends, finite = self.ends[0].astype(units.unit.dtype), jnp.isfinite(self.ends[0])
        z = units.locate((jnp.where(finite, ends, 0), self.ends[1]))
        return jnp.clip(jnp.where(finite, z, ends), -1e15, 1e15)

    def holds(self, units: Units, z: Array) -> Array:
        """Whether a finite point, in these units, lies within the bounds."""
        low, high = self.limits(units)
        slack = 1e-6 * (jnp.abs(z) + 1)
        return (z >= low - slack) & (z <= high + slack) & jnp.isfinite(z)

    def checked(self, check: Check, histogram: Histogram) -> Check:
        """Fail if many rows lie farther outside than an error would take them."""
        if not any(self.bounded):
            return check
        low, high = self.limits(histogram.units)
        beyond = jnp.maximum(low - histogram.x, histogram.x - high)
        far = beyond > 3.7 * histogram.widths + 3 * jnp.diff(histogram.x, prepend=histogram.x[0])
        few = jnp.sum(jnp.where(far, histogram.counts, 0)) < 1.5 + histogram.size / 50
        return check.require((low < high) & few, Status.BAD_SUPPORT, *self.ends[0])
