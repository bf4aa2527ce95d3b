"""The local maxima of a normal mixture, found by climbing from each component's mean.

The climb is the fixed-point iteration of Carreira-Perpiñán (2000), x ← (Σ q V⁻¹)⁻¹ Σ q V⁻¹ m, where
q is each component's share of the density at x. Newton's method takes over near the top.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.elimination import eliminate, entries, joined
from jdeconv._base.numerics import matmul
from jdeconv._base.tracing import concrete
from jdeconv._likelihood.joint.posterior import log_of

_STEPS = 200


def modes_of(shares: Array, means: Array, covariances: Array) -> Array:
    """One row for each component: the distinct modes, the highest first, and then NaN."""
    sd = jax.lax.stop_gradient(jnp.sqrt(jnp.diagonal(covariances, 0, 1, 2)).min(0))
    means, covariances = means / sd, covariances / sd / sd[:, None]
    identity = jnp.eye(len(sd), dtype=sd.dtype)
    roots, log_peaks = _inverse_root(covariances)
    precisions = matmul(roots.mT, roots)

    def local(x: Array) -> tuple[Array, Array, Array, Array]:
        """log f, its gradient, minus its Hessian, and a positive bound on that."""
        pulls = matmul(precisions, (means - x)[..., None])[..., 0]
        logs = log_of(shares) + log_peaks - jnp.sum(pulls * (means - x), 1) / 2
        q = jax.nn.softmax(logs)
        slope, bound = matmul(q, pulls), jnp.sum(q[:, None, None] * precisions, 0)
        curvature = bound - matmul((pulls - slope).T * q, pulls - slope)
        return jax.nn.logsumexp(logs), slope, curvature, bound

    def solved(matrix: Array, slope: Array) -> Array:
        root = _inverse_root(matrix)[0]
        return matmul(matmul(root, slope), root)

    def climb(x: Array, _: None) -> tuple[Array, None]:
        slope, curvature, bound = local(x)[1:]
        newton, safe = solved(curvature, slope), solved(bound, slope)
        near = matmul(newton, matmul(bound, newton)) < 0.05
        return x + jnp.where(near, newton, safe), None

    def judged(x: Array) -> tuple[Array, Array, Array]:
        height, slope, curvature, bound = local(x)
        return height, matmul(slope, solved(curvature, slope)) < 1e-4, bound

    tops = jax.vmap(lambda x: jax.lax.scan(climb, x, length=_STEPS)[0])(means)
    tops = jax.lax.stop_gradient(tops)
    heights, found, bounds = jax.lax.stop_gradient(jax.vmap(judged)(tops))
    found &= shares > 0
    apart = tops - tops[:, None]
    same = jnp.sum(matmul(apart, bounds) * apart, -1) < 1e-3
    found &= ~(jnp.tril(same, -1) & found).any(1)

    def refined(x: Array, sound: Array) -> Array:
        # Two of Newton's steps carry the first three derivatives of the mode.
        for _ in range(2):
            _, slope, curvature, _ = local(x)
            x += solved(jnp.where(sound, curvature, identity), jnp.where(sound, slope, 0))
        return jnp.where(sound, x * sd, jnp.nan)

    return jax.vmap(refined)(tops, found)[jnp.argsort(jnp.where(found, -heights, jnp.inf))]


def distinct(modes: Array) -> Array:
    """The modes without the rows of NaN, where their number is known."""
    known = concrete(modes)
    return modes if known is None else modes[: max(1, int(np.isfinite(known).all(1).sum()))]


def _inverse_root(matrices: Array) -> tuple[Array, Array]:
    identity = jnp.eye(matrices.shape[-1], dtype=matrices.dtype)
    root, log_peak = eliminate(entries(matrices), entries(identity))
    return joined(root), log_peak
