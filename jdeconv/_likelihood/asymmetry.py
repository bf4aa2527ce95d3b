"""The law of a symmetric error, from measurements of a skewed X alone.

A symmetric error leaves the phase of the characteristic function as it is. So if X has no symmetric
part of its own, W determines both laws (Delaigle and Hall 2016). They match phases with a discrete
X of least variance. This maximises a likelihood, in which X is a generalised gamma variable,

    X = μ + ω (exp(c z) − 1) / c,    log f(z) = (k z + 1 − exp(k z)) / k² + a smooth curve,

which has an edge and so no normal part. It is gamma at k = c and log-normal at k = 0, and the curve
is used as far as the evidence supports it. The error is a scale mixture of normals.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Result, Status
from jdeconv._laws.error_mixture import histogram, histogram_nodes
from jdeconv._laws.estimated import ScaleMixture
from jdeconv._laws.families import Exact
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.laplace import Penalty, Prior, laplace
from jdeconv._likelihood.long_run.scale import box_cox, bulk
from jdeconv._likelihood.splines import bumps
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows, observed_rows
from jdeconv._summary.plan import Plan, planned

_Z, _STEP = np.linspace(-7, 5, 80, retstep=True)
_BINS, _FEWEST = 257, 50
# The asymmetry that is needed, in standard errors, and the largest sd of var(U) / var(W).
_CLEAR, _VAGUE = 3.5, 0.15


def from_asymmetry(w: Any, *, weights: Any = None) -> Noise:
    """The law of a symmetric error, estimated from `w` alone. X must be clearly skewed.

    All that is symmetric in `w` counts as error. So if X is itself a skewed variable plus a
    symmetric one, as a mixture of normals is, the error comes out too large. Data that are too near
    symmetric are refused.

    Args:
        w: One measurement a subject.
        weights: Sampling weights. Pass them to the estimator as well.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.exponential(size=4000) + rng.normal(scale=0.5, size=4000)
    >>> print(0.35 < jd.noise.from_asymmetry(w).sd < 0.6)
    True
    """
    rows = observed_rows(w, Exact(), weights)
    found = planned(lambda _, rows: _estimate(rows), Plan(0), None, rows)
    return found.law.replace(_unit=rows.unit)


class _Found(Result):
    law: ScaleMixture


class Binned(Pytree):
    """The standardised rows, as counts at the nodes of a histogram."""

    counts: Array

    @property
    def size(self) -> Array:
        return self.counts.sum()

    def misfit(self, densities: Array) -> Array:
        return -matmul(self.counts, jnp.log(densities))

    def information(self, densities: Array, slopes: Array) -> Array:
        scores = slopes / densities[:, None]
        return matmul(scores.T * self.counts, scores)


class SkewedPlusSymmetric(Prior):
    """θ is μ, log ω, log c, k / c, the error's log sd and its spread of scales, then the curve."""

    size: Array

    @classmethod
    def of(cls, size: Array) -> Self:
        mean = np.r_[0, -0.2, -0.5, 0.7, -0.8, -0.3, np.zeros(15)].astype(size.dtype)
        sd = np.r_[2, 1, 0.7, 0.5, 0.8, 0.7, np.full(15, 0.3)].astype(size.dtype)
        scales = np.r_[np.zeros(6), np.full(15, 2.5)].astype(size.dtype)[:, None]
        penalty = Penalty(jnp.diag(1 / sd), mean / sd, 0.0, scales, -jnp.ones(1, size.dtype), 4)
        return cls(penalty, jnp.asarray(mean), size)

    def x(self, theta: Array) -> tuple[Array, Array, Array]:
        """X as a mixture of normals that just overlap: their means, variances and weights."""
        z, (mean, log_scale, log_c, ratio) = _Z.astype(theta.dtype), theta[:4]
        scale, c = jnp.exp(log_scale), 2 * jax.nn.sigmoid(log_c - math.log(2))
        # The integral of −box_cox(z, k) is that formula, and loses no digits near k = 0.
        slopes = box_cox(z, ratio * c)
        logs = -float(_STEP) * (jnp.cumsum(slopes) - slopes / 2)
        logs += matmul(bumps(len(z), 0.12, z.dtype), theta[6:])
        sds = 0.6 * float(_STEP) * scale * jnp.exp(c * z)
        return mean + scale * box_cox(z, c), sds**2, jax.nn.softmax(logs)

    def error(self, theta: Array) -> tuple[Array, Array]:
        return jnp.exp(theta[4]), 1.5 * jax.nn.sigmoid(theta[5])

    def error_share(self, theta: Array) -> Array:
        means, variances, weights = self.x(theta)
        variance = matmul(weights, variances + (means - matmul(weights, means)) ** 2)
        return 1 / (1 + variance / self.error(theta)[0] ** 2)

    @jax.jit
    def values(self, theta: Array) -> Array:
        """The density of W at the histogram's nodes, with its blur, times a slight reward."""
        (means, variances, weights), (sd, spread) = self.x(theta), self.error(theta)
        nodes, steps = histogram_nodes(_BINS, theta.dtype)
        scales, shares = ScaleMixture.parts(spread)
        variances = (variances + (sd * scales[:, None]) ** 2).reshape(-1, 1) + steps**2 / 3
        squares = (nodes - jnp.tile(means, len(scales))[:, None]) ** 2
        heights = jnp.exp(-squares / (2 * variances)) * jax.lax.rsqrt(2 * math.pi * variances)
        # One row in a hundred samples may lie anywhere, so that an outlier cannot bend the fit.
        strays = 0.01 / self.size / (math.pi * (1 + nodes**2))
        # Too small an error fits as well as the true one, so the X of less variance is favoured.
        # The reward grows more slowly than the evidence against too large an error.
        reward = jnp.exp(self.error_share(theta) / (10 * jnp.sqrt(self.size)))
        return reward * (matmul((shares[:, None] * weights).ravel(), heights) + strays)


@compiled()
def _estimate(sample: Rows) -> _Found:
    check, rows = check_rows(sample).check, sample.rows()
    weights = rows.weights / rows.weights.max()
    size, w = weights.sum() ** 2 / jnp.sum(weights**2), jnp.where(weights > 0, rows.w, 0)
    check = check.require(size > _FEWEST - 0.01, Status.TOO_FEW_ROWS, size, _FEWEST)
    centre, scale = bulk(w, weights)
    counts = size * histogram((w - centre) / (1.25 * scale), weights, _BINS)
    asymmetry, to_the_right = _asymmetry(jax.lax.stop_gradient(counts))

    prior = SkewedPlusSymmetric.of(size)
    mode = laplace(prior, Binned(jnp.where(to_the_right, counts, counts[::-1])))
    theta, frame = jax.lax.stop_gradient((mode.theta, mode.frame))
    doubt = jnp.linalg.norm(matmul(jax.grad(prior.error_share)(theta), frame))
    clear = (asymmetry >= _CLEAR) & ~(doubt > _VAGUE)
    check = check.require(clear, Status.TOO_SYMMETRIC, asymmetry, doubt)
    check = check.require(mode.converged > 0, Status.NOT_CONVERGED)
    sd, spread = prior.error(mode.theta)
    law = ScaleMixture(1.0, check, spread).replace(sd=check.mask(1.25 * scale * sd))
    return _Found(check, law)


def _asymmetry(counts: Array) -> tuple[Array, Array]:
    """How far the phase is from a straight line, in standard errors, and if the skew is positive.

    About its centre of symmetry, a symmetric W has E sin(tW) = 0 at every t. The centre is taken
    from the lowest frequency, and the others are tested.
    """
    nodes, shares = histogram_nodes(_BINS, counts.dtype)[0], counts / counts.sum()
    t = np.array([0.3, 0.7, 1, 1.4, 2, 2.8], counts.dtype)[:, None]
    centre = jnp.arctan2(matmul(np.sin(t[0] * nodes), shares), matmul(np.cos(t[0] * nodes), shares))
    angles = t * (nodes - centre / t[0])
    slopes = t * matmul(jnp.cos(angles), shares)[:, None]
    scores = (jnp.sin(angles) - slopes / slopes[0] * jnp.sin(angles[0]))[1:]
    means = matmul(scores, shares)
    ratios = means * jnp.sqrt(counts.sum() / matmul((scores - means[:, None]) ** 2, shares))
    return jnp.abs(ratios).max(), ratios[0] < 0
