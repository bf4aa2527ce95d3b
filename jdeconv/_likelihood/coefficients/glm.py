"""Coefficients by maximum likelihood, with a flexible distribution of X given the covariates z.

    p(w, y | z) = ∫ p(y | α + βx + δ'z) p(w | x) f(x | z) dx

`families` and `hazards` give the first factor, `points` the second, and `shape` the third.
"""

from typing import Any

from jdeconv._laws.limits import Censored
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.coefficients.columns import cluster_codes, ranks, replicated, with_errors
from jdeconv._likelihood.coefficients.estimate import estimated
from jdeconv._likelihood.coefficients.families import FAMILIES, Family, Normal
from jdeconv._likelihood.coefficients.hazards import Hazards
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._rows.rows import given_y, observed_rows
from jdeconv._summary.plan import Plan, planned


def glm(
    w: Any,
    y: Any,
    noise: Observation | None = None,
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
        noise: The law of W given X, which must not depend on y.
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
    noise: Observation | None = None,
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
    noise: Observation | None,
    family: Family,
    covariates: Any,
    weights: Any,
    clusters: Any,
    others: dict[str, Any],
) -> Coefficients:
    label = name if isinstance(name := getattr(w, "name", None), str) and name else "x"
    if noise is None:
        w, noise, spread = replicated(w, weights)
        others = others | spread
    if clusters is not None:
        others = others | {"clusters": cluster_codes(clusters)}
    rows = observed_rows(w, noise, weights, y, covariates=covariates, others=others)
    fit = planned(lambda _, *given: estimated(*given), Plan(0), None, rows, family)
    return fit.replace(label=label, naive=fit.naive.replace(label=label))
