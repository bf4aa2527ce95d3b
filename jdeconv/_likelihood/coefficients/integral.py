"""The integral over X in each row, and the derivatives of its logarithm.

    log Σ_k weight_k p(w | x_k) f(x_k | z) p(y | x_k, z)

The gradient is the posterior mean of the points' gradients. The Hessian is the posterior mean of
their Hessians, plus the posterior covariance of their gradients (Louis's identity). So the points
stand still, and the error's density needs no derivative.

The integrand depends on φ, and on a few indices in each row, such as the linear predictor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import computed_once, matmul
from jdeconv._likelihood.coefficients import shape
from jdeconv._likelihood.coefficients.points import Points


class Factor(NamedTuple):
    """A factor's log at each point, and its derivatives in its own indices: first, then second."""

    log: Any
    scores: list[Array]
    bends: dict[tuple[int, int], Array]

    @classmethod
    def of(cls, function: Callable[..., Array], at: list[Array]) -> Self:
        """From a function of the indices that acts on each row alone."""

        def partial(function: Callable[..., Array], k: int) -> Callable[..., Array]:
            def along(*at: Array) -> Array:
                moved = (at[k],), (jnp.ones_like(at[k]),)
                return jax.jvp(lambda index: function(*at[:k], index, *at[k + 1 :]), *moved)[1]

            return along

        firsts = [partial(function, k) for k in range(len(at))]
        bends = {(a, b): partial(firsts[a], b)(*at) for b in range(len(at)) for a in range(b + 1)}
        return cls(function(*at), [first(*at) for first in firsts], bends)

    def times(self, other: "Factor") -> "Factor":
        """The product, in which the other's indices come last."""
        shift = len(self.scores)
        bends = {(a + shift, b + shift): bend for (a, b), bend in other.bends.items()}
        return Factor(self.log + other.log, self.scores + other.scores, self.bends | bends)


class Integral(NamedTuple):
    """Arrays end in (points, rows), or in rows."""

    x: Array
    integrand: Factor
    log: Array
    #: The posterior probabilities of the points.
    shares: Array
    #: The terms of f, and the derivatives of their argument in the last two indices.
    terms: Any
    rates: list[Array]

    @classmethod
    def of(cls, points: Points, response: Factor, model: list[Array], phi: Array) -> Self:
        """`model` holds the mean and log sd of t, or nothing if the points' weights include f."""
        integrand, terms, rates = response.times(Factor(points.log, [], {})), None, []
        if model:
            root = jnp.exp(-model[1])
            f = shape.log_shape(phi, e := computed_once((points.t - model[0]) * root))
            scores, both = [-root * f.slope, -e * f.slope - 1], e * f.bend + f.slope
            bends = {(0, 0): root**2 * f.bend, (0, 1): root * both, (1, 1): e * both}
            integrand = integrand.times(Factor(f.log - model[1], scores, bends))
            terms, rates = f.terms if len(phi) else None, [-root * f.rate, -e * f.rate]
        top = jax.lax.stop_gradient(integrand.log.max(0))
        total = (heights := jnp.exp(integrand.log - top)).sum(0)
        return cls(points.x, integrand, top + jnp.log(total), heights / total, terms, rates)

    def scores(self, slopes: Array, shares: Array) -> Array:
        """Σ_k shares_k × the points' gradients, of shape (rows, parameters).

        `slopes` holds the indices' derivatives in all but φ, of shape (indices, rows, parameters).
        """
        means = jnp.sum(shares * jnp.stack(self.integrand.scores), 1)
        terms = None if self.terms is None else jnp.sum(shares * self.terms, 1)
        return _joined(slopes, means, terms)

    def derivatives(self, slopes: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The rows' gradients in their indices and in θ, and the weighted sum of their Hessians.

        The Hessian leaves out any curvature of the indices themselves.
        """
        shares, scores, count = self.shares, self.integrand.scores, len(slopes)
        means = jnp.sum(shares * jnp.stack(scores), 1)
        centred = [score - mean for score, mean in zip(scores, means, strict=True)]
        pairs = [(a, b) for b in range(count) for a in range(b + 1)]
        products = [centred[a] * centred[b] + self.integrand.bends.get((a, b), 0) for a, b in pairs]
        places = [[pairs.index((min(a, b), max(a, b))) for a in range(count)] for b in range(count)]
        local = jnp.sum(shares * jnp.stack(products), 1)[jnp.array(places)] * weights
        hessian = _over_rows(slopes, jnp.sum(local[..., None] * slopes, 1))
        if self.terms is None:
            return means, _joined(slopes, means, None), hessian

        # One reduction is several times faster than one for each of these.
        factors = shares * jnp.stack([*centred, *self.rates, jnp.ones_like(shares)])
        sums = jnp.sum(factors[:, None] * self.terms, 2)
        derivative = shape.derivative_matrix(len(self.terms) - 1, shares.dtype)
        cross = sums[:count].at[-2:].add(matmul(derivative, sums[count:-1]))[:, 1:]
        across = _over_rows(slopes, (cross * weights).swapaxes(1, 2))
        spread = (self.terms - sums[-1][:, None])[1:] * jnp.sqrt(shares * weights + 1e-30)
        spread = spread.reshape(len(spread), -1)
        hessian = jnp.block([[hessian, across], [across.T, matmul(spread, spread.T)]])
        return means, _joined(slopes, means, sums[-1]), hessian


def _joined(slopes: Array, means: Array, terms: Array | None) -> Array:
    scores = jnp.sum(slopes * means[..., None], 0)
    return scores if terms is None else jnp.concatenate([scores, terms[1:].T], 1)


def _over_rows(a: Array, b: Array) -> Array:
    return jnp.tensordot(a, b, ((0, 1), (0, 1)), precision="highest")
