"""Whether X should be allowed to follow the size of its error."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._likelihood.evidence import Evidence
from jdeconv._likelihood.splines import basis

# With 4 or 6 degrees of freedom, chance passes the first in 1 sample of 100 at most.
_LEAST_SCORE, _FULL_SCORE = 16, 28


def support_for_trend(evidence: Evidence, masses: Array, t: Array, z: Array) -> Array:
    """From 0 to 1, by the score test of a tilt of the `masses` that changes with z.

    t is the nodes and z each row's size, both in standard units. The scores of a change in shape
    that all rows share are projected out, so the masses need only be roughly right.
    """
    t, z, extra = jnp.arcsinh(t), jnp.tanh(z / 2), len(masses) - len(t)
    shapes = jnp.pad(basis(len(t), (len(t) - 1) // 16, t.dtype), ((0, extra), (0, 0)))
    tilts = jnp.pad(jnp.stack([t, t**2], 1), ((0, extra), (0, 0)))
    tilts = jnp.hstack([tilts, np.eye(len(masses), extra, -len(t), t.dtype)])
    changes = jnp.hstack([shapes, tilts])
    changes = masses[:, None] * (changes - matmul(masses, changes))
    scores = matmul(evidence.likelihood, changes) / evidence.marginal(masses)[:, None]
    tested = scores[:, -tilts.shape[1] :]
    scores = jnp.hstack([scores, tested * z[:, None], tested * z[:, None] ** 2])
    information = matmul(scores.T * evidence.weights, scores)
    ridge = jnp.diag(0.3 + 1e-4 * jnp.diag(information))
    whitened = matmul(whitening(information + ridge), matmul(evidence.weights, scores))
    statistic = jnp.sum(whitened[-2 * tilts.shape[1] :] ** 2)
    return smoothstep((statistic - _LEAST_SCORE) / (_FULL_SCORE - _LEAST_SCORE))
