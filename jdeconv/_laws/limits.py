"""Observations that are cut off at limits on W."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jdeconv._base.status import Check
from jdeconv._laws.observation import Location, Observation


class Limited(Observation):
    """Another observation, with a lower limit, an upper one or both."""

    noise: Observation
    lower: Any = None
    upper: Any = None

    limits: ClassVar[tuple[str, ...]] = ("lower", "upper")

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.noise, Observation):
            raise TypeError(
                f"{name} takes a law such as jd.noise.Normal(sd=1), not {self.noise!r}."
            )
        if self.lower is None and self.upper is None:
            raise TypeError(f"{name} needs a limit: give lower=, upper= or both.")
        super().__post_init__()

    def at_most(self, w: Array, x: Array) -> Array:
        return self.noise.at_most(w, x)

    def at_least(self, w: Array, x: Array) -> Array:
        return self.noise.at_least(w, x)

    def size(self) -> dict[str, Any]:
        return self.noise.size()

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return self.noise.support

    @property
    def additive(self) -> bool:
        return self.noise.additive

    @property
    def informative(self) -> Any:
        return self.noise.informative

    @property
    def valid(self) -> Any:
        lower, upper = self._ends
        return self.noise.valid & (lower < upper)

    def checked(self, check: Check) -> Check:
        return self.noise.checked(check)

    @property
    def _ends(self) -> tuple[Any, Any]:
        return (
            -jnp.inf if self.lower is None else self.lower,
            jnp.inf if self.upper is None else self.upper,
        )

    def _tail(self, side: str, limit: Array, x: Array) -> Array:
        """`at_most` or `at_least` of the wrapped law at a limit, or 1 where that is infinite."""
        finite = jnp.isfinite(limit)
        return jnp.where(finite, getattr(self.noise, side)(jnp.where(finite, limit, 0), x), 1)


class Censored(Limited):
    """A w at or beyond a limit says only that W was at or beyond it, as with a detection limit.

    `lower` and `upper` are one number or one a row, and may be infinite.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = np.maximum(rng.normal(size=5000) + rng.normal(0, 0.3, 5000), -0.4)
    >>> noise = jd.noise.Censored(jd.noise.Normal(sd=0.3), lower=-0.4)
    >>> print(f"{jd.density(w, noise).quantile(0.25):.1f}")
    -0.7
    """

    def log_prob(self, w: Array, x: Array) -> Array:
        side, log = self._side(w), self.noise.log_prob(self._held(w), x)
        for sign, limit, tail in ((-1, self.lower, "at_most"), (1, self.upper, "at_least")):
            if limit is not None:
                chance = jnp.maximum(self._tail(tail, limit, x), 1e-30)
                log = jnp.where(side == sign, jnp.log(chance), log)
        return log

    def locate(self, w: Array) -> Location | None:
        found = self.noise.locate(self._held(w))
        return found and found._replace(side=self._side(w))

    def selection(self, x: Array) -> Array | None:
        return self.noise.selection(x)

    @property
    def hides(self) -> tuple[bool, bool]:
        return self.noise.hides

    def possible(self, w: Array) -> Any:
        return (self._side(w) != 0) | self.noise.possible(w)

    def _side(self, w: Array) -> Array:
        lower, upper = self._ends
        return jnp.where(w <= lower, -1, jnp.where(w >= upper, 1, 0))

    def _held(self, w: Array) -> Array:
        lower, upper = self._ends
        return jnp.where(w <= lower, lower, jnp.where(w >= upper, upper, w))


class Truncated(Limited):
    """Rows whose W fell outside the limits were never recorded. A fit describes X before that.

    `lower` and `upper` are one number or one a row, and may be infinite. A W on a limit is
    recorded, so counts that are never 0 are `Truncated(Poisson(), lower=1)`.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(0, 1.25**0.5, 20_000)
    >>> noise = jd.noise.Truncated(jd.noise.Normal(sd=0.5), lower=-1.5)
    >>> print(f"{jd.density(w[w > -1.5], noise).cdf(0.0):.1f}")
    0.5
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.noise, Limited):
            raise TypeError("Give Truncated both limits at once, and put Censored outside it.")

    def log_prob(self, w: Array, x: Array) -> Array:
        return self.noise.log_prob(w, x)

    def at_most(self, w: Array, x: Array) -> Array:
        return self.replace(upper=jnp.minimum(w, self._ends[1])).selection(x)

    def at_least(self, w: Array, x: Array) -> Array:
        return self.replace(lower=jnp.maximum(w, self._ends[0])).selection(x)

    def locate(self, w: Array) -> Location | None:
        return self.noise.locate(w)

    def selection(self, x: Array) -> Array:
        above = 1 if self.lower is None else self._tail("at_least", self.lower, x)
        below = 1 if self.upper is None else self._tail("at_most", self.upper, x)
        return jnp.maximum(jnp.minimum(above, below) - (1 - jnp.maximum(above, below)), 0)

    @property
    def hides(self) -> tuple[bool, bool]:
        return self.lower is not None, self.upper is not None

    def possible(self, w: Array) -> Any:
        lower, upper = self._ends
        return (w >= lower) & (w <= upper) & self.noise.possible(w)
