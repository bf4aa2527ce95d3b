"""A mixture with one error density a row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.random import key_data, wrap_key_data
from jax.scipy.special import logit

from jdeconv._base.chunks import map_points
from jdeconv._base.containers import less
from jdeconv._base.implicit import implicit_root
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import matmul
from jdeconv._base.roots import rising_root
from jdeconv._fits.density import Density, Points
from jdeconv._laws.noise import Noise
from jdeconv._rows.rows import Chunk, Rows

# Points are evaluated against the rows in blocks of this many of each.
_POINTS, _ROWS = 128, 4096


class BerksonDensity(Density):
    """What `berkson.density` returns: a mixture with one component a row."""

    #: The rows, with weights that add up to 1 and sizes that are all positive.
    components: Rows
    #: 0 unless some errors were too small to smooth the estimate by themselves.
    bandwidth: Array

    @property
    def dtype(self) -> np.dtype:
        return self.components.dtype

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return self._mixed(Noise.pdf, less(x, self.components.offset))

    @evaluated
    def _cdf(self, x: Points) -> Array:
        return jnp.minimum(self._mixed(Noise.cdf, less(x, self.components.offset)), 1)

    @evaluated
    def _sf(self, x: Points) -> Array:
        def above(noise: Noise, u: Array) -> Array:
            return noise.cdf(-u) if noise.symmetric else 1 - noise.cdf(u)

        return jnp.minimum(self._mixed(above, less(x, self.components.offset)), 1)

    @evaluated
    def _quantile(self, p: Array) -> Array:
        rows = self.components.rows()
        centres, reach = rows.w + rows.noise.mean, rows.noise.sd
        mean, variance = self._moments()

        def one(p: Array) -> Array:
            def residual(x: Array) -> Array:
                return self._mixed(Noise.cdf, x) - p

            def search() -> tuple[Array, None]:
                # By Chebyshev's inequality, the quantile lies this near to the outermost rows.
                sds = jax.lax.rsqrt(jnp.maximum(jnp.minimum(p, 1 - p), 1e-8))
                ends = jnp.min(centres - sds * reach), jnp.max(centres + sds * reach)
                start = mean - self.components.offset + jnp.sqrt(variance) * 0.55 * logit(p)
                return rising_root(residual, start, *ends, reach.min()), None

            return implicit_root(residual, search)[0]

        x = _blockwise(one, p) + self.components.offset
        return jnp.where((p >= 0) & (p <= 1), x, jnp.nan)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random rows plus their errors. The derivative of a draw holds its `cdf` fixed."""
        return self._draws(key_data(key), np.zeros(shape, bool))

    @evaluated
    def _draws(self, key: Array, like: np.ndarray) -> Array:
        rows, (which, error) = self.components.rows(), jax.random.split(wrap_key_data(key))
        chosen = jax.random.choice(which, len(rows.w), (like.size,), p=rows.weights)
        draws = rows.w[chosen] + rows.noise.replace(sd=rows.noise.sd[chosen]).sample(error)

        def one(x: Array) -> Array:
            p = jax.lax.stop_gradient(self._mixed(Noise.cdf, x))
            return implicit_root(lambda x: self._mixed(Noise.cdf, x) - p, lambda: (x, None))[0]

        return _blockwise(one, draws.reshape(like.shape)) + self.components.offset

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        rows = self.components.rows()
        centres = rows.w + rows.noise.mean
        mean = jnp.sum(rows.weights * centres)
        variance = jnp.sum(rows.weights * ((centres - mean) ** 2 + rows.noise.sd**2))
        return mean + self.components.offset, variance

    def _mixed(self, function: Callable[[Noise, Array], Array], x: Array) -> Array:
        def at(x: Array) -> Array:
            def total(rows: Chunk) -> Array:
                # The fold pads its last chunk with sizes of 0.
                noise = rows.noise.replace(sd=jnp.where(rows.noise.sd > 0, rows.noise.sd, 1))
                return matmul(function(noise, x - rows.w), rows.weights)

            return self.components.fold(total, chunk=_ROWS)

        return _blockwise(at, x)


def _blockwise(function: Callable[[Array], Array], x: Array) -> Array:
    return map_points(function, x.ravel(), _POINTS).reshape(x.shape)
