"""Fitting the model of `model.py`, each extra of which is used as far as the evidence supports it.

The plain model has a normal X and one error sd on a Box-Cox scale. Each group of parameters that
departs from it has a normal prior about 0, whose variance climbs the marginal likelihood. Unless
the data ask for more, it settles where they hardly feel it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled, overlapped
from jdeconv._base.containers import whole
from jdeconv._base.status import Check, Status
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.laplace import Mode, laplace
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.long_run.likelihood import Departures, Likelihood
from jdeconv._likelihood.long_run.table import MOST_OCCASIONS, Coding, Table
from jdeconv._likelihood.long_run.tabulated import of_population
from jdeconv._likelihood.long_run.uncertainty import Uncertainty
from jdeconv._summary.plan import Plan, planned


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


@overlapped()
def _fitted(check: Check, data: Likelihood, occasion: Array) -> LongRunMean:
    return _finished(check, data, _mode(data), occasion)


@compiled()
def _mode(data: Likelihood) -> Mode:
    return laplace(Departures.on(data), data)


@compiled()
def _finished(check: Check, data: Likelihood, mode: Mode, occasion: Array) -> LongRunMean:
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
    uncertainty = Uncertainty.of(mode, data.subjects.covariates, data.weights)
    return LongRunMean(check, model, shares, table, uncertainty=uncertainty)
