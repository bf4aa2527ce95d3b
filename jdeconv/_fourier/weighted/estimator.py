"""The weighted kernel density estimator (Hazelton and Turlach 2009).

    f̂(x) = Σ pᵢ K_h(x − Wᵢ),   p ≥ 0,   Σ p = 1,

where p minimises  ½ ∫ (f̂ ∗ η − ĝ)² + (γ / 2n) Σ pᵢ².  K is the normal kernel, η the density of the
error, and ĝ the ordinary KDE of W. So the weights move the KDE until, blurred by the error again,
it looks like the data. f̂ is a density whatever they are.
"""

from typing import Any

import optax
from jax import Array

from jdeconv._base.containers import numbers, require_unit
from jdeconv._base.metadata import index_of, labelled, require_one_index, unit_of
from jdeconv._fourier.weighted import multivariate, univariate
from jdeconv._fourier.weighted.ridge import RidgeCrossValidation
from jdeconv._fourier.weighted.steps import Options
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.noise import Noise

_DISCREPANCIES = ("squared", "absolute")


def weighted_kde(
    w: Any,
    noise: Noise | MultivariateNormal,
    *,
    bandwidth: Any = "sheather_jones",
    ridge: Any = "cv",
    weights: Any = None,
    key: Array | None = None,
    discrepancy: str = "squared",
    optimizer: optax.GradientTransformation | None = None,
    cells: int | None = None,
) -> Any:
    """Estimate the density of X from W = X + U by reweighting a kernel density estimate.

    Args:
        w: The measurements: one column, or an array of shape (n, d) with d from 2 to 6.
        noise: The law of U. For several variables, a `MultivariateNormal`.
        bandwidth: The kernel's sd, or for several variables its covariance matrix. The default is
            the Sheather-Jones bandwidth of w.
        ridge: γ, which has the units of a density, or "cv" to minimise `criteria.ridge_cv`.
        weights: Sampling weights. A row of weight 0 is absent.
        key: Draws the folds of the cross-validation.
        discrepancy: "squared", or "absolute" for ∫ |f̂ ∗ η − ĝ| in one or two dimensions.
        optimizer: An optax optimiser for the weights, in place of Nesterov's method with restarts.
            It is given the preconditioned projected gradient, whose natural step size is 1.
        cells: The size of the summary under `jit` or `vmap`, where it cannot follow the data. It
            should exceed four times the range of w over the bandwidth.

    Returns:
        A density with `bandwidth`, `ridge` and `weights`, which are n p and so have mean 1. For
        several variables it has `pdf`, `logpdf`, `sample`, `mean`, `cov` and `marginal`.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.normal(size=250) + rng.normal(scale=0.5, size=250)
    >>> fit = jd.weighted_kde(w, jd.noise.Normal(sd=0.5))
    >>> print(f"{fit.cdf(0.0):.1f} {fit.weights.mean():.1f}")
    0.5 1.0
    """
    if ridge is None:
        raise TypeError('ridge must be a number or "cv", but got None.')
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be such as optax.adam(0.1), but got {optimizer!r}.")
    options = Options(bandwidth, ridge, key, _is_absolute(discrepancy), optimizer)
    return _estimate(w, noise, weights, options, cells)


def ridge_cv(
    w: Any,
    noise: Noise | MultivariateNormal,
    *,
    bandwidth: Any = "sheather_jones",
    weights: Any = None,
    key: Array | None = None,
    discrepancy: str = "squared",
    cells: int | None = None,
) -> RidgeCrossValidation:
    """Minus the five-fold held-out log-likelihood a row, as a function of the ridge γ.

    A term in 1 / γ guards against tiny ridges. The arguments are those of `jd.weighted_kde`, whose
    default ridge is this criterion's minimiser.
    """
    options = Options(bandwidth, None, key, _is_absolute(discrepancy), None)
    return _estimate(w, noise, weights, options, cells)


def _estimate(w: Any, noise: Any, weights: Any, options: Options, cells: int | None) -> Any:
    require_one_index({"w": w, "weights": weights})
    w = labelled(numbers(w, "w", unit := unit_of(w)), index_of(w), unit)
    require_unit(getattr(noise, "_unit", None), "The noise", unit)
    several = w.ndim == 2 and w.shape[1] != 1
    return (multivariate if several else univariate).estimate(w, noise, weights, options, cells)


def _is_absolute(discrepancy: str) -> bool:
    if discrepancy not in _DISCREPANCIES:
        raise ValueError(f"discrepancy must be one of {_DISCREPANCIES}, but got {discrepancy!r}.")
    return discrepancy == "absolute"
