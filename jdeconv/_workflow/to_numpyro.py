"""A fit as a NumPyro distribution. NumPyro is imported only when one is asked for."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jdeconv._fits.density import Density
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.joint.marginal import Marginal
from jdeconv._workflow.frozen import thawed


def to_numpyro(fit: Density | Mixture) -> Any:
    """Any density as a `numpyro.distributions.Distribution`. A joint one's event is a vector.

    In one variable, its support is that of a fit from `density`. For other fits it runs from
    quantile 0 to quantile 1. Their density can be 0 in between, where a sampler could neither start
    nor cross, so `log_prob` has a floor there: a broad Laplace density of mass 0.001.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=2000)
    >>> prior = jd.to_numpyro(jd.kde(w, jd.noise.Normal(sd=0.3)))
    >>> print(f"{prior.cdf(0.0):.1f}")
    0.5
    """
    inner = thawed(fit)
    if not isinstance(inner, Density | Mixture):
        raise TypeError(f"fit must be a density, but got {type(inner).__name__}.")
    if getattr(getattr(inner, "source", inner), "point", None):
        raise TypeError("A fit with a point mass has no density to sample. Fit it without one.")
    return _distribution_classes()[isinstance(inner, Mixture)](inner)


@functools.cache
def _distribution_classes() -> tuple[type, type]:
    try:
        from numpyro.distributions import Distribution, constraints
    except ImportError as error:
        raise ImportError("to_numpyro needs NumPyro: pip install 'jdeconv[numpyro]'.") from error

    class Fitted(Distribution):
        pytree_data_fields = ("fit",)

        def __init__(self, fit: Any) -> None:
            self.fit = fit
            super().__init__(event_shape=fit.offset.shape[-1:] if isinstance(fit, Mixture) else ())

        def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
            return self.fit.sample(key, sample_shape)

        def log_prob(self, value: Any, intermediates: Any = None) -> Array:
            return self.fit.logpdf(value)

        @property
        def mean(self) -> Array:
            return self.fit.mean()

        @property
        def variance(self) -> Array:
            return self.fit.var()

    class Joint(Fitted):
        support = constraints.real_vector

        @property
        def covariance_matrix(self) -> Array:
            return self.fit.cov()

    class Univariate(Fitted):
        has_rsample = True

        @constraints.dependent_property(is_discrete=False, event_dim=0)
        def support(self) -> Any:
            if isinstance(self.fit, Marginal):
                return constraints.real
            if not isinstance(self.fit, LikelihoodDensity):
                return constraints.interval(*self.fit.quantile(jnp.array([0.0, 1.0])))
            low, high = self.fit.support
            return {
                (False, False): constraints.real,
                (True, False): constraints.greater_than(low),
                (False, True): constraints.less_than(high),
                (True, True): constraints.interval(low, high),
            }[self.fit.bounded]

        def log_prob(self, value: Any, intermediates: Any = None) -> Array:
            log = self.fit.logpdf(value)
            if isinstance(self.fit, LikelihoodDensity | Marginal):
                return log
            sd = jnp.sqrt(self.variance)
            floor = jnp.log(5e-4 / sd) - jnp.abs(value - self.mean) / sd
            return jnp.where(self.support(value), jnp.maximum(log, floor), log)

        def cdf(self, value: Any) -> Array:
            return self.fit.cdf(value)

        def icdf(self, q: Any) -> Array:
            return self.fit.quantile(q)

    return Univariate, Joint
