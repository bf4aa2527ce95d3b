"""Distributions on the original scale of a fit on a log or Box-Cox scale."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import require_unit
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import static
from jdeconv._base.roots import bisect, implicit_root, with_slope
from jdeconv._base.status import Status
from jdeconv._fits.density import Density, Points
from jdeconv._laws.families import Regular, StudentT
from jdeconv._laws.noise import Noise
from jdeconv._workflow.frozen import thawed

# Errors are averaged over this grid of standard deviations.
_ERRORS = np.linspace(-24, 24, 1921)


class BackTransformed(Density):
    """The distribution of g(X), where g(x) = Σ shares · inverse(x + errors).

    X is confined to where the inverse exists, between the probabilities `ends`.
    """

    source: Density
    errors: Array
    shares: Array
    ends: Array
    power: float = static()

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def _forward(self, x: Array) -> Array:
        return matmul(_inverse(x[..., None] + self.errors, self.power), self.shares)

    def _backward(self, y: Array) -> Array:
        """The x that g takes to one positive y."""
        start = _box_cox(y, self.power)
        if len(self.errors) == 1:
            return start - self.errors[0]

        def search() -> tuple[Array, None]:
            low, high = start - self.errors[-1], start - self.errors[0]
            bits = 56 if is_double(y.dtype) else 28
            return bisect(lambda x: self._forward(x) < y, low, high, bits), None

        return implicit_root(lambda x: self._forward(x) - y, search, y)[0]

    def _at(self, y: Points, function: Any, below: float, above: float) -> Array:
        """`function` of x and dx/dy where y is positive and finite, and constants elsewhere."""
        values = y[0].astype(self.dtype)
        safe = jnp.where((values <= 0) | (values == jnp.inf), 1, values)
        x, slope = jnp.vectorize(lambda one: with_slope(self._backward, one))(safe)
        inside = function((x, None), slope) / (self.ends[1] - self.ends[0])
        return jnp.where(values <= 0, below, jnp.where(values == jnp.inf, above, inside))

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return self._at(x, lambda x, slope: self.source._pdf(x) * slope, 0, 0)

    @evaluated
    def _cdf(self, x: Points) -> Array:
        return jnp.clip(self._at(x, lambda x, _: self.source._cdf(x) - self.ends[0], 0, 1), 0, 1)

    @evaluated
    def _sf(self, x: Points) -> Array:
        beyond = 1 - self.ends[1]
        return jnp.clip(self._at(x, lambda x, _: self.source._sf(x) - beyond, 1, 0), 0, 1)

    @evaluated
    def _quantile(self, p: Array) -> Array:
        within = self.ends[0] + p * (self.ends[1] - self.ends[0])
        return self._forward(self.source._quantile(within))

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        # Probabilities spaced on the logistic scale reach into both tails.
        edges = 1 / (1 + np.exp(-np.linspace(-14, 14, 1025)))
        values = self._quantile(jnp.asarray((edges[1:] + edges[:-1]) / 2, self.dtype))
        masses = (np.diff(edges) / np.ptp(edges)).astype(self.dtype)
        mean = matmul(masses, values)
        return mean, matmul(masses, (values - mean) ** 2)


def back_transform(fit: Density, *, power: float = 0.0, noise: Noise | None = None) -> Density:
    """The distribution on the original scale, of a fit to (v^power − 1) / power, or to log v.

    Args:
        fit: Any univariate fit.
        power: The Box-Cox power, a plain number. 0 is the logarithm.
        noise: Without it, the result is the distribution of inverse(X). With it, that of the
            long-run mean E[inverse(X + U) | X], which nutrition studies report. U is the error of
            one measurement. A law from `from_replicates` knows that error, and may be passed as
            it is.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(np.log(50), 0.5, size=4000)
    >>> intake = jd.back_transform(jd.kde(w, jd.noise.Normal(sd=0.3)))
    >>> print(f"{intake.cdf(50):.1f}")
    0.5
    """
    if not isinstance(fit := thawed(fit), Density):
        raise TypeError(f"fit must be a univariate density, but got {type(fit).__name__}.")
    if not np.isfinite(power):
        raise ValueError(f"power must be finite, but got {power}.")
    if noise is not None:
        require_unit(noise._unit, "The noise", fit.check.unit)
        noise = noise.single()
        if np.ndim(noise.sd):
            raise ValueError("The long-run mean needs the law of one measurement, with one sd.")
        if power < 0:
            raise ValueError("The long-run mean is infinite for a negative power. Use 0 or more.")
        if isinstance(noise, StudentT) and power == 0:
            raise ValueError("The long-run mean is infinite for Student t errors on a log scale.")
    result = _transformed(fit, noise, float(power))
    result.check.raise_if_failed(result)
    return result


@compiled("power")
def _transformed(fit: Density, noise: Noise | None, power: float) -> BackTransformed:
    errors, shares, check = jnp.zeros(1, fit.dtype), jnp.ones(1, fit.dtype), fit.check
    if noise is not None:
        z = _ERRORS.astype(fit.dtype) + noise.replace(sd=jnp.ones((), fit.dtype)).mean
        errors = (noise.sd * z).astype(fit.dtype)
        log_density = noise.standard_logpdf(z).astype(fit.dtype)
        if not isinstance(noise, Regular):
            # The far tail of a tabulated density is rounding error, which exp(U) would magnify.
            log_density = jnp.where(log_density > -11, log_density, -jnp.inf)
        log_shares = jax.nn.log_softmax(log_density)
        shares = jnp.exp(log_shares)
        if power == 0:
            # The mean of exp(U) is one factor, which must not be owed to the end of the grid.
            check = check.require(
                jax.nn.softmax(log_shares + errors)[-80:].sum() < 1e-4, Status.INFINITE_MEAN
            )
            errors, shares = jax.nn.logsumexp(log_shares + errors)[None], jnp.ones(1, fit.dtype)
    ends = jnp.array([0, 1], fit.dtype)
    if power:
        edge = -1 / power - errors[-1]
        ends = ends.at[int(power < 0)].set(fit._cdf((edge, None)))
        check = check.require(ends[1] - ends[0] > 0.5, Status.BAD_SUPPORT, edge, power * np.inf)
    return BackTransformed(check.replace(unit=None), fit, errors, shares, ends, power)


def _inverse(x: Array, power: float) -> Array:
    if power == 0:
        return jnp.exp(x)
    exists = ~(power * x <= -1)
    value = jnp.exp(jnp.log1p(jnp.where(exists, power * x, 0)) / power)
    return jnp.where(exists, value, 0 if power > 0 else jnp.inf)


def _box_cox(y: Array, power: float) -> Array:
    return jnp.expm1(power * jnp.log(y)) / power if power else jnp.log(y)
