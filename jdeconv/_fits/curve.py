"""A fitted regression curve."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import points
from jdeconv._base.isolation import evaluated
from jdeconv._base.status import Result
from jdeconv._fits.density import Points


class Curve(Result):
    """An estimate of E(Y | X = x).

    The methods take a number or an array of any shape. A subclass defines `dtype`, and `_predict`
    under `@evaluated`.
    """

    @property
    def dtype(self) -> np.dtype:
        """The precision of the fit."""
        raise NotImplementedError

    def predict(self, x: Any) -> Array:
        """The curve at x."""
        return self._predict(points(x, self.dtype, self.check.unit))

    def slope(self, x: Any) -> Array:
        """The derivative of `predict` at x."""
        return self._slope(points(x, self.dtype, self.check.unit))

    def _predict(self, x: Points) -> Array:
        raise NotImplementedError

    @evaluated
    def _slope(self, x: Points) -> Array:
        at, lost = x[0].astype(self.dtype), x[1]
        return jax.jvp(lambda at: self._predict((at, lost)), (at,), (jnp.ones_like(at),))[1]
