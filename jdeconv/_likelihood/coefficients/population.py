"""The density of X in the whole population, from its model given the covariates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.roots import with_slope
from jdeconv._base.status import Check, Status
from jdeconv._likelihood.coefficients import shape
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.log_density import Pieces

_GROUPS, _NODES = 48, 129


def population(joint: Joint, theta: Array, covariance: Array, check: Check) -> LikelihoodDensity:
    """The mean of f(x | z) over the rows, which are pooled by their mean of X."""
    (_, gamma, kappa, phi), link, dtype = joint.split(theta), joint.source.link, theta.dtype
    e, masses, constant = shape.masses(phi)
    variance = matmul(masses, e**2) - matmul(masses, e) ** 2
    spread = jnp.sqrt(jnp.sum(gamma[1:] ** 2) + jnp.exp(2 * kappa[0]))

    def pooled(rows: Table) -> Array:
        mean, sd = matmul(rows.given, gamma) - gamma[0], jnp.exp(matmul(rows.given, kappa))
        position = (_GROUPS - 1) / 2 * (1 + jnp.tanh(mean / (3 * spread)))
        shares = jax.nn.relu(1 - jnp.abs(position[:, None] - np.arange(_GROUPS, dtype=dtype)))
        return matmul(jnp.stack([mean**0, mean, mean**2, sd**2]) * rows.weights, shares)

    counts, *sums = joint.table.fold(pooled) / joint.size
    means, squares, variances = (total / (counts + 1e-12) for total in sums)
    # Widening each pool by the spread of its means keeps the variance.
    sds = jnp.sqrt(variances + (jnp.abs(squares - means**2) + 1e-6 * spread**2) / variance)

    reach, middle, units = 20 * spread, gamma[0], joint.source.units
    low, high = link.support
    if not link.linear:
        # Nodes closer to a bound than this would round to one value, and a far tail of log X
        # would decide the moments.
        room = 9 - jnp.tanh(link.units.home / 20) * 20 if math.isfinite(high - low) else 9
        reach = jnp.minimum(5 * spread, jnp.clip(room, 1, 9) / link.units.unit)
        units = units.replace(home=0 * units.home + (low if math.isfinite(low) else high))
    steps = np.sinh(np.linspace(-3, 3, _NODES, dtype=dtype))
    t = middle + reach * (steps / steps[-1])
    logs = shape.log_shape(phi, (t[:, None] - middle - means) / sds).log - constant
    logs = jax.nn.logsumexp(logs + jnp.log((counts + 1e-20) / sds), 1)
    logs = jnp.logaddexp(logs, shape.log_base((t - middle) / spread) - 20)
    check = check.require(jnp.abs(jnp.trapezoid(jnp.exp(logs), t) - 1) < 0.01, Status.NOT_CONVERGED)
    nodes, rates = with_slope(joint.source.replace(units=units).standard, t)
    support = jnp.asarray(link.support, dtype)
    limits = [
        units.place(end) if math.isfinite(end) else math.copysign(1e15, end) for end in link.support
    ]
    pieces = Pieces.through(nodes, logs - jnp.log(rates), *jnp.array(limits, dtype))
    root = joint.penalty(theta)[1]
    held = jnp.sum(matmul(root, covariance) * root)
    freedom = check.mask(2 * len(gamma) + shape.TERMS - held)
    bounded = math.isfinite(low), math.isfinite(high)
    return LikelihoodDensity(check, units, pieces, support, jnp.ones(1, dtype), freedom, bounded)
