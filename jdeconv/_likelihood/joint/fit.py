"""What `density` returns for several variables, and its marginals and conditionals."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_chunks
from jdeconv._base.containers import less, numbers, points
from jdeconv._base.elimination import eliminate, entries
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.status import Status
from jdeconv._base.tracing import concrete, is_traced
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._likelihood.joint.blocks import BLOCK
from jdeconv._likelihood.joint.marginal import Marginal
from jdeconv._likelihood.joint.modes import distinct, modes_of
from jdeconv._likelihood.joint.posterior import JointPosterior, log_of, row_mixtures


class JointDensity(Mixture):
    """A normal mixture in several variables, which can also be the prior of rows with errors.

    Under `jit` or `vmap`, `shares`, `means` and `covariances` end in spare components of share 0.
    """

    component_covs: Array
    #: The effective number of parameters.
    degrees_of_freedom: Array

    _covariance_field = "component_covs"

    @property
    def components(self) -> Array:
        """The number of components."""
        return jnp.sum(self.probabilities > 0, -1)

    @property
    def shares(self) -> Array:
        """The share of each component, the largest first."""
        return self.probabilities[..., : self._count]

    @property
    def means(self) -> Array:
        """The mean of each component, of shape (components, d)."""
        return (self.offset[..., None, :] + self.centres)[..., : self._count, :]

    @property
    def covariances(self) -> Array:
        """The covariance of each component, of shape (components, d, d)."""
        return self.component_covs[..., : self._count, :, :]

    def marginal(self, variables: Any) -> Any:
        """The density of one variable, or the joint density of a sequence of them."""
        if np.ndim(variables):
            return self.select(variables)
        one = self.select([operator.index(variables)])
        sds = jnp.sqrt(one.component_covs[..., 0, 0])
        return Marginal(one.check, one.offset[..., 0], one.probabilities, one.centres[..., 0], sds)

    def conditional(self, given: Any) -> Any:
        """The density of the free variables, at exact values of the others.

        `given` has d entries, with NaN for each free one. One free variable gives a univariate
        density. Under `jit` or `vmap`, pass a list whose NaN are constants, as in `[x, np.nan]`.
        """
        values, d = numbers(given, "given", self.check.unit), self.offset.shape[-1]
        if values.shape != (d,):
            raise ValueError(
                f"given must have {d} entries, with NaN for each free variable, but has shape "
                f"{values.shape}. Use jax.vmap for several."
            )
        free = _free(given if is_traced(values) else values)
        if not free.any():
            raise ValueError(
                "given must have NaN for each free variable, and has none. Under jit or vmap, pass "
                "a list whose NaN are constants, such as [x, np.nan]."
            )
        fit = self._given(points(values, self.offset.dtype), free)
        fit.check.raise_if_failed(fit)
        kept = np.flatnonzero(free)
        return fit.marginal(kept if len(kept) > 1 else kept[0])

    def modes(self) -> Array:
        """The local maxima, of shape (count, d), the highest first.

        Under `jit` or `vmap` their number is not known, and rows of NaN follow them.
        """
        return distinct(self._modes())

    def posterior(self, w: Any, noise: Any) -> JointPosterior:
        """The distribution of each row's X given its W. The rows may be old or new.

        >>> import numpy as np, jdeconv as jd
        >>> w = np.random.default_rng(0).normal(scale=2**0.5, size=(1000, 2))
        >>> noise = jd.noise.MultivariateNormal(cov=np.eye(2))
        >>> print(jd.density(w, noise).posterior([2.0, -2.0], noise).mean().round())
        [ 1. -1.]
        """
        return JointPosterior.of(self, w, noise)

    def log_likelihood(self, w: Any, noise: Any) -> Array:
        """log ∫ f(x) p(w | x) dx for each row, over the coordinates that were measured."""
        return self.posterior(w, noise).log_likelihood()

    @property
    def _count(self) -> int | None:
        shares = concrete(self.probabilities)
        return None if shares is None else 1 + int(np.nonzero(np.asarray(shares))[-1].max())

    def _summary(self) -> list[str]:
        shape = f"variables={len(self.offset)}", f"components={self.components}"
        return [*super()._summary(), *shape]

    def _log_density(self, rows: Array) -> Array:
        def visit(x: Array, _: Any) -> Array:
            residuals = entries((x - self.centres[:, None])[..., None])
            solved, log_peak = eliminate(entries(self.component_covs[:, None]), residuals)
            logs = log_peak - sum(row[0] ** 2 for row in solved) / 2
            return jax.nn.logsumexp(log_of(self.probabilities)[:, None] + logs, 0)

        return map_chunks(visit, rows, BLOCK)

    @evaluated
    def _modes(self) -> Array:
        return self.offset + modes_of(self.probabilities, self.centres, self.component_covs)

    @jax.jit
    def _given(self, x: tuple[Any, Any], free: Array) -> "JointDensity":
        """A given value is a measurement with no error, and a free one has an infinite error."""
        w = jnp.where(free, 0, less(x, self.offset))
        check = self.check.require(jnp.isfinite(w).all(), Status.BAD_GIVEN)
        prior, w = gate(check.ok, ((self.probabilities, self.centres, self.component_covs), w))
        cov = jnp.diag(jnp.where(free, jnp.inf, 0).astype(w.dtype))
        shares, centres, covs, _ = (x[0] for x in row_mixtures(*prior, w[None], cov))
        return self.replace(check=check, probabilities=shares, centres=centres, component_covs=covs)


def _free(given: Any) -> np.ndarray:
    """Which entries are known to be NaN."""
    values = [concrete(x) for x in given]
    return np.array([x is not None and bool(np.isnan(numbers(x, "given"))) for x in values])
