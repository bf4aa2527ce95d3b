"""The likelihood of a table of subjects, and the prior of its parameters."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jax.interpreters.ad import zeros_like_aval

from jdeconv._base.ambient import shielded
from jdeconv._base.chunks import fold_chunks, unless_empty
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.laplace import Penalty, Prior
from jdeconv._likelihood.long_run.model import SHAPES, Model, Parameters
from jdeconv._likelihood.long_run.table import Coding, Subject

T = TypeVar("T")

_CHUNK, _STAGES = 256, 4
# The sd of each group's log variance. Two of these take it from nothing to anything plausible.
_RANGE = 5.0
# The subjects that are expected to be wild, so that one outlier cannot bend the fit.
_STRAYS = 1e-3


class Likelihood(Pytree):
    """The subjects, as `laplace` needs them. Their weights add up to the effective sample size."""

    coding: Coding
    subjects: Subject
    weights: Array

    @property
    def size(self) -> Array:
        return self.weights.sum()

    def filled(self, **values: Any) -> Parameters:
        """Parameters of the right sizes, with these values and 0 for the others."""
        occasions, terms = self.coding.shares.shape, self.coding.covariate_means.shape
        shapes = {"shape": (SHAPES,), "error_trend": (2,), "shifts": occasions, "slopes": terms}
        shapes |= {"logit_shifts": occasions, "logit_slopes": terms}
        return Parameters._make(
            jnp.full(shapes.get(name, ()), values.get(name, 0), self.weights.dtype)
            for name in Parameters._fields
        )

    def model(self, theta: Array) -> Model:
        return Model(self.coding, ravel_pytree(self.filled())[1](theta))

    def log_likelihood(self, theta: Array, subject: Subject) -> Array:
        return jnp.logaddexp(*self._either(theta, subject))

    @jax.jit
    def misfit(self, theta: Array) -> Array:
        return _misfit(self, theta)

    @jax.jit
    def information(self, theta: Array, slopes: Array) -> Array:
        """The sum of the squared scores."""
        score = jax.grad(self.log_likelihood)
        squares = self._total(lambda v, s: matmul(s.T * v, s), lambda one: score(theta, one))
        return matmul(slopes.T, matmul(squares, slopes))

    def strays(self, theta: Array) -> Array:
        """The number of subjects that the model does not explain."""
        return self._total(
            matmul, lambda one: jax.nn.sigmoid(-jnp.subtract(*self._either(theta, one)))
        )

    def _either(self, theta: Array, subject: Subject) -> tuple[Array, Array]:
        """A subject's log-likelihood under the model, and as a stray with Cauchy logarithms."""
        cauchy = -jnp.log(math.pi * (1 + (subject.logs / self.coding.spread) ** 2))
        coins = self.coding.two_part * math.log(2) * subject.seen.sum()
        stray = jnp.log(_STRAYS / self.size) + jnp.sum(subject.measured * cauchy) - coins
        return self.model(theta).log_likelihood(subject), stray

    def fold(self, visit: Callable[[Array, Subject], T]) -> T:
        """Add up the results for chunks of weights and subjects."""

        def unless_padding(rows: tuple[Array, Subject], _: Any) -> T:
            return unless_empty(lambda rows: visit(*rows), rows, rows[0])

        return fold_chunks(unless_padding, (self.weights, self.subjects), _CHUNK)

    def _total(self, combine: Callable[..., Array], each: Callable[[Subject], Array]) -> Array:
        return self.fold(lambda weights, subjects: combine(weights, jax.vmap(each)(subjects)))


def _part(data: Likelihood, theta: Array, weights: Array, subjects: Subject) -> Array:
    return -matmul(weights, jax.vmap(data.log_likelihood, (None, 0))(theta, subjects))


@jax.custom_jvp
def _misfit(data: Likelihood, theta: Array) -> Array:
    return data.fold(functools.partial(_part, data, theta))


@functools.partial(_misfit.defjvp, symbolic_zeros=True)
@shielded
def _misfit_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The gradient in θ comes with the value, in one pass. Reverse mode would take two."""
    if all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(tangents[0])):
        both = functools.partial(jax.value_and_grad(_part, 1), *primals)
        value, gradient = primals[0].fold(both)
        return value, matmul(gradient, tangents[1])
    filled = jax.tree.map(
        lambda x: zeros_like_aval(x.aval) if isinstance(x, SymbolicZero) else x, tangents
    )
    return jax.jvp(_misfit.fun, primals, filled)


class Departures(Prior):
    """Independent normal priors on the parameters, which are their own values."""

    @classmethod
    def on(cls, data: Likelihood) -> Self:
        # About half the standard error of each group's leading parameter, at usual reliabilities.
        small = {"shape": 4, "error_trend": 0.5, "shifts": 0.5, "logit_shifts": 1.5}
        small |= {"correlation": 3, "slopes": 2, "logit_slopes": 4}
        vague = {"power": 0.7, "mean": 3, "log_sd": 1.5, "log_error": 3}
        vague |= {"wide_logit": 2, "wide_excess": 0.5, "logit": 4, "log_logit_sd": 1}
        sds = data.filled(**vague, **{k: sd / jnp.sqrt(data.size) for k, sd in small.items()})
        power = jnp.where(data.coding.logarithm.signed, 1, 0.25)
        means = data.filled(power=power, log_sd=-0.3, log_error=-0.3, wide_logit=-4)
        groups = [data.filled(**{name: _RANGE}) for name in small]
        sd, mean, *bumps = (ravel_pytree(part)[0] for part in (sds, means, *groups))
        # The climb starts where 500 subjects would begin to feel a group, so a few stages serve any
        # number. The trend starts freer, or the power would stand in for it and the search stay.
        freer = np.array([3 * (name == "error_trend") for name in small], sd.dtype)
        u = (jnp.log1p(data.size / 500) + freer) / _RANGE
        return cls(Penalty(jnp.diag(1 / sd), mean / sd, 0.0, jnp.stack(bumps, 1), u, _STAGES), mean)
