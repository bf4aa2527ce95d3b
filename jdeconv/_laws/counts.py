"""Counts whose rate or probability is X."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jdeconv._laws.observation import Location, Observation


class Poisson(Observation):
    """W is Poisson with mean `exposure` × X. A row of exposure 0 says nothing.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> years = rng.uniform(1, 10, 5000)
    >>> claims = rng.poisson(years * rng.gamma(4, 0.5, 5000))
    >>> print(f"{jd.density(claims, jd.noise.Poisson(exposure=years)).mean():.1f}")
    2.0
    """

    exposure: Any = 1.0

    support: ClassVar[tuple[float, float]] = (0.0, math.inf)
    averages: ClassVar[bool] = True

    def log_prob(self, w: Array, x: Array) -> Array:
        return -_deviance(w, self.exposure * x) - _stirling(w)

    def at_most(self, w: Array, x: Array) -> Array:
        return jnp.where(w < 0, 0, special.gammaincc(_shape(jnp.floor(w) + 1), self.exposure * x))

    def at_least(self, w: Array, x: Array) -> Array:
        return jnp.where(w <= 0, 1, special.gammainc(_shape(jnp.ceil(w)), self.exposure * x))

    def locate(self, w: Array) -> Location:
        return Location(w / self.exposure, jnp.sqrt(w + 1) / self.exposure)

    def size(self) -> dict[str, Any]:
        return {"exposure": self.exposure}

    @property
    def informative(self) -> Any:
        return self.exposure != 0

    @property
    def valid(self) -> Any:
        return (self.exposure >= 0) & (self.exposure < math.inf)

    def possible(self, w: Array) -> Any:
        return _is_count(w) & (self.informative | (w == 0))


class Binomial(Observation):
    """W is the number of successes in `trials`, each of probability X.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> at_bats = rng.integers(1, 300, 2000)
    >>> hits, noise = rng.binomial(at_bats, rng.beta(75, 225, 2000)), jd.noise.Binomial(at_bats)
    >>> print(f"{jd.density(hits, noise).posterior(12, jd.noise.Binomial(30)).mean():.2f}")
    0.26
    """

    trials: Any

    support: ClassVar[tuple[float, float]] = (0.0, 1.0)
    averages: ClassVar[bool] = True

    def log_prob(self, w: Array, x: Array) -> Array:
        n, failures = self.trials, self.trials - w
        constant = _stirling(n) - _stirling(w) - _stirling(failures)
        return constant - _deviance(w, n * x) - _deviance(failures, n * (1 - x))

    def at_most(self, w: Array, x: Array) -> Array:
        return self.at_least(self.trials - w, 1 - x)

    def at_least(self, w: Array, x: Array) -> Array:
        k = jnp.ceil(w)
        tail = special.betainc(_shape(k), _shape(self.trials - k + 1), x)
        return jnp.where(k <= 0, 1, jnp.where(k > self.trials, 0, tail))

    def locate(self, w: Array) -> Location:
        p = (w + 1) / (self.trials + 2)
        return Location(w / self.trials, jnp.sqrt(p * (1 - p) / (self.trials + 1)))

    def size(self) -> dict[str, Any]:
        return {"trials": self.trials}

    @property
    def informative(self) -> Any:
        return self.trials != 0

    @property
    def valid(self) -> Any:
        return _is_count(self.trials)

    def possible(self, w: Array) -> Any:
        return _is_count(w) & (w <= self.trials)


def _is_count(values: Array) -> Array:
    return (values >= 0) & (values % 1 == 0)


def _shape(count: Array) -> Array:
    return lax.stop_gradient(jnp.maximum(count, 1))


def _deviance(count: Array, mean: Array) -> Array:
    """count log(count / mean) + mean − count, in a form that keeps its digits for large counts."""
    some = count > 0
    excess = (mean - count) / jnp.where(some, count, 1)
    near = jnp.log1p(jnp.maximum(excess, -0.6))
    log = jnp.where(
        excess > -0.5, near, jnp.log(jnp.where(some, mean, 1) / jnp.where(some, count, 1))
    )
    return jnp.where(some, count * (excess - log), mean)


def _stirling(count: Array) -> Array:
    """log count! − count log count + count."""
    small, large = jnp.clip(count, 1e-30, 30), jnp.maximum(count, 30)
    series = jnp.log(2 * math.pi * large) / 2 + 1 / (12 * large) - 1 / (360 * large**3)
    return jnp.where(count < 30, special.gammaln(small + 1) - small * (jnp.log(small) - 1), series)
