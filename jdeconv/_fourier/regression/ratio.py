"""A curve that is read from local moments."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import squared
from jdeconv._base.status import Check, Status
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points
from jdeconv._fourier.inversion import Inverse
from jdeconv._fourier.regression.local_polynomial import Smoother, intercept
from jdeconv._fourier.regression.response import response_range
from jdeconv._fourier.smoothing import Selector
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._rows.rows import Rows
from jdeconv._summary.axis import Axis


class MomentCurve(Curve):
    """The mean of y, plus the solution of the normal equations at each x."""

    axis: Axis
    #: S_0 … S_2p and T_0 … T_p, stacked.
    moments: Inverse
    pivot_floors: Array
    y_mean: Array
    y_range: Array
    y_offset: Array
    #: The density of X below which the fit is drawn towards the mean of y.
    ridge: Array

    @classmethod
    def of(
        cls,
        check: Check,
        sample: Rows,
        spectrum: Spectrum,
        smoother: Smoother,
        h: Array,
        moments: Inverse,
        y_mean: Array,
        ridge: Array | Selector,
        **fields: Any,
    ) -> Self:
        """Choose the ridges for bandwidth h. The subclass's `fields` are NaN after a failure."""
        t, weights = spectrum.rule(spectrum.band(smoother.kernel, h))
        t, weights = jnp.append(0, t), jnp.append(0, weights)
        power = squared(spectrum.deconvolved(t))
        floors = smoother.ridges(weights, smoother.transforms(h * t), power, spectrum.variance(t))
        if isinstance(ridge, Selector):
            ridge = floors[0] / spectrum.step
        else:
            check = check.require((ridge >= 0) & (ridge < jnp.inf), Status.BAD_SMOOTHING, ridge)
            floors *= ridge * spectrum.step / floors[0]
        y_range = jnp.where(ridge > 0, response_range(sample), np.array([-np.inf, np.inf], h.dtype))
        fields = jax.tree.map(check.mask, fields | {"ridge": ridge})
        axis = spectrum.grid.axis
        return cls(check, axis, moments, floors, y_mean, y_range, sample.y_offset, **fields)

    @property
    def dtype(self) -> np.dtype:
        return self.y_mean.dtype

    @evaluated
    def _predict(self, x: Points) -> Array:
        z, skipped = self.axis.locate(x)
        values = jax.vmap(lambda moment: moment(z))(self.moments)
        size = len(self.pivot_floors)
        curve = jnp.where(skipped, 0, intercept(values[:-size], values[-size:], self.pivot_floors))
        return jnp.clip(self.y_mean + curve, *self.y_range) + self.y_offset
