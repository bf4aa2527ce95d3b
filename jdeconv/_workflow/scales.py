"""Distributions on the original scale of a fit on a log or Box-Cox scale."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import require_unit
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import matmul
from jdeconv._base.stacks import each
from jdeconv._base.status import Check, Status
from jdeconv._fits.density import Density, Points
from jdeconv._laws.families import StudentT
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._workflow.box_cox import Inverse
from jdeconv._workflow.frozen import thawed


class BackTransformed(Density):
    """The distribution of `inverse(X)`.

    X is confined to where the inverse exists, between the probabilities `ends`.
    """

    source: Any
    inverse: Inverse
    ends: Array

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def null_share(self) -> Array:
        return self.source.null_share / (self.ends[1] - self.ends[0])

    def given(self, z: Any = None, *, noise: Observation | None = None) -> Density:
        """As for the source, which must be a fit from `density`."""
        return _confined(self.check, self.source.given(z, noise=noise), self.inverse)

    def draws(self, key: Array, count: int) -> Density:
        """The source's draws, on the original scale."""
        draws = self.source.draws(key, count)
        return each(lambda draw: _confined(self.check, draw, self.inverse), draws)

    def posterior(self, w: Any, noise: Observation, *, covariates: Any = None) -> Posterior:
        """Each row's posterior on the original scale. w and its noise are on the source's scale."""
        found = self.source.posterior(w, noise, covariates=covariates)
        return TransformedPosterior.through(self.check, found, self.inverse)

    def _at(self, y: Points, function: Any, below: float, above: float) -> Array:
        kept = self.ends[1] - self.ends[0]
        return self.inverse.at(y[0], lambda x, slope: function(x, slope) / kept, below, above)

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
        return self.inverse(self.source._quantile(within))

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        # Probabilities spaced on the logistic scale reach into both tails.
        edges = 1 / (1 + np.exp(-np.linspace(-14, 14, 1025)))
        values = self._quantile(jnp.asarray((edges[1:] + edges[:-1]) / 2, self.dtype))
        masses = (np.diff(edges) / np.ptp(edges)).astype(self.dtype)
        mean = matmul(masses, values)
        return mean, matmul(masses, (values - mean) ** 2)


class TransformedPosterior(Posterior):
    """The posteriors of `inverse(X)`. Signs are those of X, so a ratio is compared with 1."""

    inverse: Inverse

    @classmethod
    def through(cls, check: Check, source: Posterior, inverse: Inverse) -> Posterior:
        check = source.check.then(check)
        table = source.table.replace(check=check)
        found = cls(check.replace(unit=None), source.shape, table, source.fit, inverse)
        return found.replace(index=source.index)

    def unshrunk(self) -> Array:
        return self.inverse(super().unshrunk())

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        return self.table.moments_of(self.inverse.thinned())

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return self.inverse.at(x[0], lambda x, slope: self.table.pdf(x) * slope, 0, 0)

    @evaluated
    def _tails(self, x: Points) -> tuple[Array, Array]:
        ends = np.eye(2, dtype=self.dtype)[:, :, None, None]
        below, above = self.inverse.at(
            x[0], lambda x, _: jnp.stack(self.table.tails(x)), *ends[::-1]
        )
        return below, above

    @evaluated
    def _quantile(self, p: Array) -> Array:
        return self.inverse(self.table.quantile(p))


def back_transform(fit: Any, *, power: float = 0.0, noise: Noise | None = None) -> Any:
    """The distribution on the original scale, of a fit to (v^power − 1) / power, or to log v.

    Args:
        fit: Any univariate fit, or posteriors, or a stack of either.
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
    if not isinstance(fit := thawed(fit), Density | Posterior) or isinstance(
        fit, TransformedPosterior
    ):
        raise TypeError(
            f"fit must be a univariate density or posterior, but got {type(fit).__name__}."
        )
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
    return each(lambda one: _transformed(one, float(power), noise), fit)


def _transformed(fit: Any, power: float, noise: Noise | None) -> Any:
    inverse, check = _inverse(noise, power, fit.dtype, fit.check)
    if isinstance(fit, Posterior):
        result = TransformedPosterior.through(check, fit, inverse)
    else:
        result = _confined(check, fit, inverse)
    result.check.raise_if_failed(result)
    return result


_inverse = jax.jit(Inverse.of, static_argnames=("power", "dtype"))


@compiled()
def _confined(check: Check, fit: Density, inverse: Inverse) -> Any:
    ends, power, check = jnp.array([0, 1], fit.dtype), inverse.power, fit.check.then(check)
    if power:
        edge = -1 / power - inverse.errors[-1]
        ends = ends.at[int(power < 0)].set(fit._cdf((edge, None)))
        check = check.require(ends[1] - ends[0] > 0.5, Status.BAD_SUPPORT, edge, power * np.inf)
    return BackTransformed(check.replace(unit=None), fit, inverse, ends)
