"""The map from a log or Box-Cox scale back to the original one."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.implicit import implicit_root
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.roots import bisect, with_slope
from jdeconv._base.status import Check, Status
from jdeconv._laws.families import Regular
from jdeconv._laws.noise import Noise

# Errors are averaged over this grid of standard deviations.
_ERRORS = np.linspace(-24, 24, 1921)


class Inverse(Pytree):
    """g(x) = Σ shares · inverse(x + errors)."""

    errors: Array
    shares: Array
    power: float = static()

    @classmethod
    def of(cls, noise: Noise | None, power: float, dtype: Any, check: Check) -> tuple[Self, Check]:
        """The mean over the errors of `noise`, if it is given."""
        if noise is None:
            return cls(jnp.zeros(1, dtype), jnp.ones(1, dtype), power), check
        z = _ERRORS.astype(dtype) + noise.replace(sd=jnp.ones((), dtype)).mean
        errors, log_density = (noise.sd * z).astype(dtype), noise.standard_logpdf(z).astype(dtype)
        if not isinstance(noise, Regular):
            # The far tail of a tabulated density is rounding error, which exp(U) would magnify.
            log_density = jnp.where(log_density > -11, log_density, -jnp.inf)
        log_shares = jax.nn.log_softmax(log_density)
        if power:
            return cls(errors, jnp.exp(log_shares), power), check
        # The mean of exp(U) is one factor, which must not be owed to the end of the grid.
        finite = jax.nn.softmax(log_shares + errors)[-80:].sum() < 1e-4
        factor = cls(jax.nn.logsumexp(log_shares + errors)[None], jnp.ones(1, dtype), power)
        return factor, check.require(finite, Status.INFINITE_MEAN)

    def __call__(self, x: Array) -> Array:
        x = x[..., None] + self.errors
        if self.power == 0:
            return matmul(jnp.exp(x), self.shares)
        exists = ~(self.power * x <= -1)
        value = jnp.exp(jnp.log1p(jnp.where(exists, self.power * x, 0)) / self.power)
        return matmul(jnp.where(exists, value, 0 if self.power > 0 else jnp.inf), self.shares)

    def thinned(self) -> Self:
        """Nearly the same map from an eighth of the errors, to be applied to very many points."""
        return self.replace(
            errors=self.errors[::8], shares=self.shares[::8] / self.shares[::8].sum()
        )

    def at(self, y: Array, function: Any, below: Any, above: Any) -> Array:
        """`function` of x and dx/dy where y is positive and finite, and constants elsewhere."""
        y = y.astype(self.errors.dtype)
        safe = jnp.where((y <= 0) | (y == jnp.inf), 1, y)
        x, slope = jnp.vectorize(lambda one: with_slope(self._undone, one))(safe)
        return jnp.where(y <= 0, below, jnp.where(y == jnp.inf, above, function((x, None), slope)))

    def _undone(self, y: Array) -> Array:
        """The x that g takes to one positive y."""
        start = jnp.expm1(self.power * jnp.log(y)) / self.power if self.power else jnp.log(y)
        if len(self.errors) == 1:
            return start - self.errors[0]

        def search() -> tuple[Array, None]:
            low, high = start - self.errors[-1], start - self.errors[0]
            return bisect(lambda x: self(x) < y, low, high, 56 if is_double(y.dtype) else 28), None

        return implicit_root(lambda x: self(x) - y, search)[0]
