"""Coefficients by maximum likelihood, with a flexible distribution of X given the covariates z.

    p(w, y | z) = ∫ p(y | α + βx + δ'z) p(w | x) f(x | z) dx

`families` and `hazards` give the first factor, `points` the second, and `shape` the third.
"""

from typing import Any

import jax
import numpy as np

from jdeconv._base.status import FailedError, Status
from jdeconv._laws.families import Exact
from jdeconv._laws.limits import Censored
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.coefficients.beliefs import (
    Beliefs,
    of_long_run,
    of_several,
    padded,
    predictors,
    split_errors,
)
from jdeconv._likelihood.coefficients.columns import cluster_codes, ranks, replicated, with_errors
from jdeconv._likelihood.coefficients.estimate import estimated
from jdeconv._likelihood.coefficients.families import FAMILIES, Family, Normal
from jdeconv._likelihood.coefficients.hazards import Hazards
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.coefficients.two_stage import believed
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows, given_y, observed_rows
from jdeconv._summary.plan import Plan, planned


def glm(
    w: Any,
    y: Any,
    noise: Observation | LongRunMean | None = None,
    *,
    covariates: Any = None,
    family: str = "normal",
    y_noise: Observation | None = None,
    offset: Any = None,
    weights: Any = None,
    clusters: Any = None,
) -> Coefficients:
    """Fit a linear, logistic or Poisson regression of y on X, which is seen only as w.

    The standard errors allow for the estimated distribution of X. They are of the sandwich kind
    with clusters or unequal weights. The cost grows in proportion to the number of rows.

    Args:
        w: The measurements of X. Without `noise`, a table of replicates with NaN for a gap, and
            the standard errors then allow for the estimated size of the error too.
        y: The responses: any numbers, 0 and 1, or counts, as the family says.
        noise: The law of W given X, which must not depend on y. For several predictors, the
            columns of w, it is `MultivariateNormal`, whose last coordinate may be y's error. For
            replicates it may be a fit from `long_run_mean`.
        covariates: A table of predictors without error. Its columns may be categorical.
        family: "normal", "binomial" or "poisson".
        y_noise: The known error of a normal y. `scale` is then the intrinsic scatter. As
            `Censored(Normal(sd), lower=limits)`, it makes a y at its limit an upper limit.
        offset: A column added to the linear predictor, such as the log of an exposure.
        weights: Sampling weights. A row of weight 0 is absent.
        clusters: A label for each row. Rows with the same one may be dependent.

    >>> import numpy as np, jdeconv as jd
    >>> x, u, e = np.random.default_rng(0).normal(size=(3, 16_000))
    >>> fit = jd.glm(x + 0.7 * u, x + 0.3 * e, jd.noise.Normal(sd=0.7))
    >>> print(f"{fit.params[1]:.1f} {fit.naive.params[1]:.1f}")
    1.0 0.7
    """
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, but got {family!r}.")
    y, law = given_y(y), FAMILIES[family]()
    others: dict[str, Any] = {}
    if y_noise is not None:
        if family != "normal":
            raise TypeError(f"y_noise is for the normal family, but family is {family!r}.")
        (y, others), law = with_errors(y, y_noise), Normal(censored=isinstance(y_noise, Censored))
    if offset is not None:
        others["offset"] = offset
    return _coefficients(w, y, noise, law, covariates, weights, clusters, others)


def cox(
    w: Any,
    time: Any,
    event: Any,
    noise: Observation | LongRunMean | None = None,
    *,
    covariates: Any = None,
    weights: Any = None,
    clusters: Any = None,
) -> Coefficients:
    """Fit proportional hazards in X, which is seen only as w. `params` are log hazard ratios.

    Tied times follow Efron's rule. The other arguments are those of `glm`.

    Args:
        time: When each row had its event, or was last seen without it. Only the order matters.
        event: 1 for an event, and 0 for a censored row.
    """
    others = {"time": ranks(time)}
    return _coefficients(w, given_y(event), noise, Hazards(), covariates, weights, clusters, others)


def _coefficients(
    w: Any,
    y: Any,
    noise: Any,
    family: Family,
    covariates: Any,
    weights: Any,
    clusters: Any,
    others: dict[str, Any],
) -> Coefficients:
    label = name if isinstance(name := getattr(w, "name", None), str) and name else "x"
    if clusters is not None:
        others = others | {"clusters": cluster_codes(clusters)}

    def rows_of(w: Any, noise: Observation, covariates: Any, **more: Any) -> Rows:
        return observed_rows(w, noise, weights, y, covariates=covariates, others=others | more)

    def given(rows: Rows, beliefs: Beliefs, density: Any) -> Coefficients:
        beliefs = jax.tree.map(lambda part: padded(part, len(rows.w)), beliefs)
        arguments = rows, family, beliefs, density.check.replace(unit=None)
        fit = planned(lambda _, *given: believed(*given), Plan(0), None, *arguments)
        return fit.replace(density=density)

    if isinstance(noise, MultivariateNormal):
        columns, table = predictors(w, covariates)
        (name, first), d = next(iter(columns.items())), len(columns)
        label = label if np.ndim(w) == 1 else name
        cov, leak, sd = split_errors(noise, d, len(first))
        if sd is not None and (family.name != "normal" or "sd" in others):
            raise TypeError("cov may hold y's error only in the normal family, with no y_noise.")
        rows = rows_of(first, Exact(), table, **({} if sd is None else {"sd": sd}))
        check_rows(rows).check.raise_if_failed(rows)
        beliefs, density = of_several(rows, cov)
        return given(rows, beliefs._replace(leak=leak), density).named(label, d, covariates)
    spread: dict[str, Any] = {}
    if noise is None:
        try:
            w, noise, spread = replicated(w, weights)
        except FailedError as error:
            if error.status not in (Status.MANY_ZEROS, Status.UNEVEN_ERRORS):
                raise
    if noise is None or isinstance(noise, LongRunMean):
        w, beliefs, density = of_long_run(w, noise, covariates, weights)
        return given(rows_of(w, Exact(), covariates), beliefs, density).named(label)
    rows = rows_of(w, noise, covariates, **spread)
    return planned(lambda _, *given: estimated(*given), Plan(0), None, rows, family).named(label)
