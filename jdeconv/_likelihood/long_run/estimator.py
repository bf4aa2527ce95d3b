"""Fitting the model of `model.py`, each extra of which is used as far as the evidence supports it.

The plain model has a normal X and one error sd on a Box-Cox scale. Each group of parameters that
departs from it has a normal prior about 0, whose variance climbs the marginal likelihood. Unless
the data ask for more, it settles where they hardly feel it.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jdeconv._base.chunks import fold_chunks, unless_empty
from jdeconv._base.compilation import compiled
from jdeconv._base.containers import whole
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Status
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.laplace import Penalty, Prior, laplace
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.long_run.model import SHAPES, Model, Parameters
from jdeconv._likelihood.long_run.table import MOST_OCCASIONS, Coding, Subject, Table
from jdeconv._likelihood.long_run.tabulated import of_population
from jdeconv._summary.plan import Plan, planned

_CHUNK, _STAGES = 256, 4
# The sd of each group's log variance. Two of these take it from nothing to anything plausible.
_RANGE = 5.0
# The subjects that are expected to be wild, so that one outlier cannot bend the fit.
_STRAYS = 1e-3


def long_run_mean(
    matrix: Any, *, covariates: Any = None, weights: Any = None, occasion: int | None = None
) -> LongRunMean:
    """Estimate the distribution of each subject's mean over all occasions, on the data's scale.

    The measurements may be skewed, may hold many zeros, and may have errors that grow with their
    level. The Box-Cox power is chosen by likelihood. If any value is negative, the data are not on
    a positive scale, and a zero is a value like any other.

    Args:
        matrix: One row a subject and one column an occasion, with NaN for a gap.
        covariates: A table of exact covariates, with one row a subject. They may move both how
            often and how much. The fit's own methods describe the whole population.
        weights: Sampling weights. A row of weight 0 is absent.
        occasion: The position of a column at whose level to report, such as 0 if first recalls
            are the ones to trust. By default all columns count equally.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> amounts = 40 * np.exp(rng.normal(0, 0.4, (1000, 1)) + rng.normal(0, 0.5, (1000, 2)))
    >>> recalls = amounts * (rng.uniform(size=(1000, 2)) < 0.5)
    >>> print(np.median(recalls) < 10, 20 < jd.long_run_mean(recalls).quantile(0.5) < 25)
    True True
    """
    given = Replicates.of(matrix, weights)
    if occasion is not None:
        columns = given.matrix.shape[1]
        occasion = whole(occasion, "occasion", 0, columns - 1)
        if columns > MOST_OCCASIONS:
            raise ValueError(
                f"occasion needs at most {MOST_OCCASIONS} columns, but matrix has {columns}. "
                "In a wider table, the occasions have no levels of their own."
            )
    table = Table.of(given, covariates, weights)
    chosen = np.int32(-1 if occasion is None else occasion)
    return planned(_attempt, Plan(0), None, table, chosen)


def _attempt(_: Plan, table: Table, occasion: Array) -> LongRunMean:
    coding, check, weights, subjects = _prepared(table)
    # A plain call that is refused need not wait for the fit to compile.
    if check.ends_the_call:
        check.raise_if_failed()
    return _fitted(check, Likelihood(coding, subjects, weights), occasion).replace(
        terms=table.rows.terms, columns=table.y[0].shape[1]
    )


@compiled()
def _prepared(table: Table) -> tuple[Any, ...]:
    coding, check, weights = Coding.of(table)
    return coding, check, weights, coding.subjects(table)[0]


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
        return -self._total(matmul, lambda one: self.log_likelihood(theta, one))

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

    def _total(self, combine: Callable[..., Array], each: Callable[[Subject], Array]) -> Array:
        def visit(rows: tuple[Array, Subject]) -> Array:
            return combine(rows[0], jax.vmap(each)(rows[1]))

        rows = self.weights, self.subjects
        return fold_chunks(lambda rows, _: unless_empty(visit, rows, rows[0]), rows, _CHUNK)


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


@compiled()
def _fitted(check: Check, data: Likelihood, occasion: Array) -> LongRunMean:
    mode = laplace(Departures.on(data), data)
    model, strays = data.model(mode.theta), data.strays(mode.theta)
    chosen = np.arange(len(data.coding.shares)) == occasion
    shares = jnp.where(occasion < 0, data.coding.shares, chosen)
    held = jnp.sum(shares * data.coding.shares) > 0
    check = check.require(held, Status.EMPTY_OCCASION, occasion)
    table = of_population(model, shares, data.subjects.covariates, data.weights)
    check = check.require(
        (mode.converged > 0) & jnp.isfinite(table.logs.sum()), Status.NOT_CONVERGED
    )
    check = check.require(strays < 2 + data.size / 20, Status.UNEXPLAINED, 100 * strays / data.size)
    return LongRunMean(check, model, shares, table)
