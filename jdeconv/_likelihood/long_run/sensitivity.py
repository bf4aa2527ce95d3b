"""How subjects' posterior means depend on the fitted model, for a regression that uses them."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jdeconv._base.chunks import map_points
from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.long_run.likelihood import Departures, Likelihood
from jdeconv._likelihood.long_run.table import Coding, Subject, Table

_CHUNK = 64


@compiled()
def sensitivities(fit: LongRunMean, table: Table) -> tuple[Array, Array]:
    """The derivatives of each row's posterior mean, and of its log-likelihood.

    Both are of shape (rows, parameters), and each parameter is in units of its prior sd.
    """
    coding, theta = fit.model.coding, ravel_pytree(fit.model.at)[0]
    weights = Coding.of(table)[2]
    data = Likelihood(coding, coding.subjects(table)[0], weights)
    # The variance that a group of parameters has learnt shows in their mean square.
    penalty = Departures.on(data).penalty
    groups = jnp.sign(jnp.asarray(penalty.bumps))
    learnt = matmul(groups, matmul(theta**2, groups) / jnp.maximum(groups.sum(0), 1))
    sds = jnp.sqrt(jnp.diag(penalty.rows) ** -2 + learnt)

    def both(theta: Array, subject: Subject) -> Array:
        model = data.model(theta)
        x, _, eta, log_weights = model.posterior(subject)
        changes = jnp.expm1(jnp.minimum(model.log_long_run_mean(x, eta, fit.shares), 25))
        mean = coding.logarithm.reach * matmul(jax.nn.softmax(log_weights.ravel()), changes.ravel())
        return jnp.stack([mean, data.log_likelihood(theta, subject)])

    found = sds * map_points(lambda one: jax.jacrev(both)(theta, one), data.subjects, _CHUNK)
    return found[:, 0], found[:, 1]
