"""A normal mixture in one variable: a marginal or a conditional of a joint density."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jdeconv._base.containers import less
from jdeconv._base.implicit import implicit_root
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.roots import bisect
from jdeconv._fits.density import Density, Points
from jdeconv._likelihood.joint.modes import distinct, modes_of
from jdeconv._likelihood.joint.posterior import log_of


class Marginal(Density):
    """The distribution Σ share × N(offset + centre, sd²)."""

    offset: Array
    shares: Array
    centres: Array
    sds: Array

    @property
    def dtype(self) -> np.dtype:
        return self.centres.dtype

    def modes(self) -> Array:
        """The local maxima, the highest first. Under `jit` or `vmap`, NaN follow them."""
        return distinct(self._modes())[:, 0]

    @evaluated
    def _modes(self) -> Array:
        variances = self.sds[:, None, None] ** 2
        return self.offset + modes_of(self.shares, self.centres[:, None], variances)

    @evaluated
    def _logpdf(self, x: Points) -> Array:
        endless = jnp.isinf(x[0])
        z = self._standard(jnp.where(endless, 0, less(x, self.offset)))
        logs = log_of(self.shares) + stats.norm.logpdf(z) - jnp.log(self.sds)
        return jnp.where(endless, -jnp.inf, jax.nn.logsumexp(logs, -1))

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return jnp.exp(self._logpdf(x))

    @evaluated
    def _cdf(self, x: Points) -> Array:
        return self._tail(less(x, self.offset), 1)

    @evaluated
    def _sf(self, x: Points) -> Array:
        return self._tail(less(x, self.offset), -1)

    @evaluated
    def _quantile(self, p: Array) -> Array:
        def one(p: Array) -> Array:
            # The smaller tail keeps its digits.
            side, tail = jnp.where(p < 0.5, 1, -1), jnp.where(p < 0.5, p, 1 - p)

            def residual(x: Array) -> Array:
                return side * (self._tail(x, side) - tail)

            def search() -> tuple[Array, None]:
                # It lies among the components' own quantiles.
                each = self.centres + self.sds * special.ndtri(p)
                halvings = 80 if is_double(p.dtype) else 48
                return bisect(lambda x: residual(x) < 0, each.min(), each.max(), halvings), None

            return implicit_root(residual, search)[0]

        inside = (p > 0) & (p < 1)
        x = jax.vmap(one)(jnp.where(inside, p, 0.5).astype(self.dtype).ravel()).reshape(p.shape)
        ends = jnp.where(p == 0, -jnp.inf, jnp.where(p == 1, jnp.inf, jnp.nan))
        return jnp.where(inside, self.offset + x, ends)

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        mean = matmul(self.shares, self.centres)
        return self.offset + mean, matmul(self.shares, self.sds**2 + (self.centres - mean) ** 2)

    def _standard(self, x: Array) -> Array:
        return (x[..., None] - self.centres) / self.sds

    def _tail(self, x: Array, side: Array | int) -> Array:
        """P(X ≤ offset + x) for side 1, and the other tail for side −1."""
        endless = jnp.isinf(x)
        each = special.ndtr(side * self._standard(jnp.where(endless, 0, x)))
        total = jnp.minimum(jnp.sum(each * self.shares, -1), 1)
        return jnp.where(endless, side * x > 0, total)
