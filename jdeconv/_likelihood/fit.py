"""What `density` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.isolation import evaluated
from jdeconv._base.pytree import static
from jdeconv._fits.density import Density, Points
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.posterior import Posterior


class LikelihoodDensity(Density):
    """A distribution that can also serve as the prior of rows measured with error."""

    units: Units
    pieces: Pieces
    #: The bounds of X, which may be infinite.
    support: Array
    #: The weights of the spline, of each pair, and of a beta law if X is bounded.
    model_weights: Array
    #: The effective number of parameters, averaged with those weights.
    degrees_of_freedom: Array
    #: Whether `support` has a lower bound, and an upper one.
    bounded: tuple[bool, bool] = static()

    @property
    def dtype(self) -> np.dtype:
        return self.support.dtype

    def posterior(self, w: Any, noise: Observation) -> Posterior:
        """The distribution of each row's X given its W. The rows may be old or new.

        >>> import numpy as np, jdeconv as jd
        >>> w = np.random.default_rng(0).normal(scale=2**0.5, size=5000)
        >>> noise = jd.noise.Normal(sd=1.0)
        >>> print(f"{jd.density(w, noise).posterior(2.0, noise).mean():.1f}")
        1.0
        """
        return Posterior.of(self, w, noise)

    def log_likelihood(self, w: Any, noise: Observation) -> Array:
        """log ∫ f(x) p(w | x) dx for each row. A row of infinite sd gives 0."""
        return self.posterior(w, noise).log_likelihood()

    @evaluated
    def _logpdf(self, x: Points) -> Array:
        z = self.units.locate(x)
        # Compared in the caller's units, so that rounding cannot put a bound outside the support.
        outside = (x[0] < self.support[0]) | (x[0] > self.support[1]) | jnp.isinf(z)
        log = self.pieces.log(jnp.where(outside, 0, z)) - jnp.log(self.units.unit)
        return jnp.where(outside, -jnp.inf, log)

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return jnp.exp(self._logpdf(x))

    @evaluated
    def _cdf(self, x: Points) -> Array:
        return self.pieces.below(self.units.locate(x))

    @evaluated
    def _sf(self, x: Points) -> Array:
        return self.pieces.mirrored().below(-self.units.locate(x))

    @evaluated
    def _quantile(self, p: Array) -> Array:
        x = self.units.value(jax.vmap(self.pieces.quantile)(p.ravel())).reshape(p.shape)
        x = jnp.where(x < self.support[0], self.support[0], x)
        x = jnp.where(x > self.support[1], self.support[1], x)
        return jnp.where((p >= 0) & (p <= 1), x, jnp.nan)

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        mean, variance = self.pieces.moments()
        return self.units.value(mean), variance * self.units.unit**2
