"""Every estimator behind one signature, for the sweeps over all of them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jdeconv as jd

DENSITIES = ("kde", "minimum_contrast", "weighted_kde", "density", "berkson.density")
CURVES = ("kernel_regression", "minimum_contrast_regression", "regression", "berkson.regression")
NAMES = DENSITIES + CURVES
#: Those that need more than a sample and its law, or that use y in a way of their own.
POPULATIONS = ("point_mass", "covariates", "joint", "long_run_mean")
TABLES = ("glm", "logistic", "poisson", "cox")
TABLES += ("glm_of_replicates", "glm_of_several", "glm_of_long_run")
MODELS = POPULATIONS + TABLES


def fitted(
    name: str, w: Any, y: Any, noise: Any, again: Any = None, z: Any = None, **options: Any
) -> Any:
    """The estimator of this name. Most densities ignore y.

    Some of the `MODELS` need X measured `again`, or a second variable z with errors like w's.
    """
    xp: Any = jnp if any(isinstance(x, jax.Array) for x in jax.tree.leaves((w, noise))) else np

    def pair(other: Any) -> Any:
        return xp.stack([w, other], 1)

    def both() -> Any:
        variance = xp.asarray(noise.sd) ** 2
        rows = xp.stack([variance, 0 * variance], -1), xp.stack([0 * variance, variance], -1)
        return jd.noise.MultivariateNormal(xp.stack(rows, -1))

    match name:
        case "point_mass":
            return jd.density(w, noise, **{"point_mass": 0.0} | options)
        case "covariates":
            return jd.density(w, noise, covariates=z, **options)
        case "joint":
            return jd.density(pair(z), both(), **options)
        case "long_run_mean":
            return jd.long_run_mean(pair(again), **options)
        case "logistic":
            return jd.glm(
                w, y > (y.min() + np.quantile(y, 0.9)) / 2, noise, family="binomial", **options
            )
        case "poisson":
            counts = np.round(30 * ((y - y.min()) / (np.ptp(y) or 1)) ** 2)
            return jd.glm(w, counts, noise, family="poisson", **options)
        case "cox":
            return jd.cox(w, -y, np.arange(len(y)) % 4 > 0, noise, **options)
        case "glm_of_replicates":
            return jd.glm(pair(again), y, **options)
        case "glm_of_several":
            return jd.glm(pair(z), y, both(), **options)
        case "glm_of_long_run":
            return jd.glm(pair(again), y, jd.long_run_mean(pair(again), **options), **options)
    estimator = functools.reduce(getattr, name.split("."), jd)
    return (
        estimator(w, noise, **options) if name in DENSITIES else estimator(w, y, noise, **options)
    )


def values(fit: Any, x: Any) -> Any:
    """The density of X or the curve at x. For a table, the slope and its standard error."""
    if hasattr(fit, "params"):
        place = int(fit.names[0] == "Intercept")
        return jnp.stack([fit.params[place], fit.bse[place]])
    fit = fit.marginal(0) if hasattr(fit, "marginal") else fit
    return fit.predict(x) if hasattr(fit, "predict") else fit.pdf(x)
