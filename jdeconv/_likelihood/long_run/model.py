"""The law of a subject's measurements: the National Cancer Institute's model, made flexible.

    P(Y_j ≠ 0) = expit(η + e_j),                  η = a + z'γ + b ζ,    ζ | ξ ~ N(r ξ, 1 − r²)
    box_cox(Y_j) | Y_j ≠ 0 ~ N(X + d_j, σ(X)²),   X = μ + z'β + ω ξ

for occasion j and covariates z. log σ is a bounded quadratic, and σ is wider by one factor in a
share of erratic subjects. ξ has a standard normal density times the exponential of a smooth curve.
That density is a mixture of narrow normals, within each of which σ and the law of ζ are constant.
The integral over X is then exact, however small the error.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.long_run.scale import box_cox, log_amount, log_mean_exp
from jdeconv._likelihood.long_run.table import Coding, Subject

_EVEN = np.linspace(-1.7, 1.7, 48)
#: The centres of the narrow normals in ξ, and the length that each stands for.
XI, XI_STEPS = 3 * np.sinh(_EVEN), 3 * np.cosh(_EVEN) * (_EVEN[1] - _EVEN[0])
ZETA, ZETA_STEP = np.linspace(-5.4, 5.4, 32, retstep=True)
#: Equal normals of this sd, a unit apart, add up to a constant within 2 exp(−2π² sd²) ≈ 1e-4.
OVERLAP = 0.7
SHAPES = 14
_ERRORS, _ERROR_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
# In units of the bulk. Replicates that agree exactly would otherwise have no best fit.
_LEAST_ERROR = 1e-3
_WILD = 1e4


class Parameters(NamedTuple):
    """Those above, each free to take any value. Lengths are in units of the bulk's scale."""

    power: Any
    mean: Any
    log_sd: Any
    shape: Any
    log_error: Any
    error_trend: Any
    wide_logit: Any
    wide_excess: Any
    shifts: Any
    slopes: Any
    logit: Any
    log_logit_sd: Any
    correlation: Any
    logit_shifts: Any
    logit_slopes: Any


class Belief(NamedTuple):
    """A law of (X, η): normals in X, by points in η, with a log weight for each pair."""

    x: Array
    x_sd: Array
    eta: Array
    log_weights: Array


class Model(Pytree):
    """The model at some parameters."""

    coding: Coding
    at: Parameters

    @property
    def power(self) -> Array:
        """Never below 0, where no long-run mean exists."""
        return jax.nn.softplus(20 * self.at.power) / 20

    @property
    def correlation(self) -> Array:
        return jnp.tanh(self.at.correlation)

    @property
    def slopes(self) -> Array:
        """What each covariate adds to X, and to η."""
        return jnp.stack([self.at.slopes, self.at.logit_slopes], 1)

    @property
    def eta_step(self) -> Array:
        return jnp.exp(self.at.log_logit_sd) * float(ZETA_STEP)

    @property
    def log_error_shares(self) -> Array:
        return jax.nn.log_sigmoid(jnp.stack([-self.at.wide_logit, self.at.wide_logit]))

    def error_sds(self, x: Array) -> Array:
        """Those of the usual subjects and of the erratic ones, along a new first axis."""
        level = x * jax.lax.rsqrt(1 + (x / 4) ** 2)
        linear, square = self.at.error_trend
        trend = level * linear + (level**2 - 0.5) * square
        usual = jnp.exp(self.at.log_error + trend) + _LEAST_ERROR
        return usual * jnp.stack([1, 1 + jnp.exp(self.at.wide_excess)])[:, None]

    def population(self, covariates: Array | None = None) -> Belief:
        """The law before any measurement. Without covariates, it is that at their means."""
        x, x_sd, eta, log_masses, log_link = self._parts(covariates)
        return Belief(x, x_sd, eta, log_masses[:, None] + log_link)

    def log_likelihood(self, subject: Subject) -> Array:
        """Of one subject's zeros, and of the amounts' logarithms in units of their bulk."""
        x, x_sd, eta, log_masses, log_link = self._parts(subject.covariates)
        amounts, pattern = (
            log_masses + self._amounts(subject, x, x_sd)[0],
            self._zeros(subject, eta),
        )
        tops = jax.lax.stop_gradient((amounts.max(), pattern.max()))
        chances = matmul(jnp.exp(log_link), jnp.exp(pattern - tops[1])) + 1e-12
        return tops[0] + tops[1] + jnp.log(jnp.sum(jnp.exp(amounts - tops[0]) * chances))

    def posterior(self, subject: Subject) -> Belief:
        """The law given one subject's measurements, with weights up to a factor."""
        x, x_sd, eta, log_weights = self.population(subject.covariates)
        amounts, means, sds = self._amounts(subject, x, x_sd)
        # The two kinds of error move a narrow normal so little that one normal stands for both.
        kinds, amounts = jax.nn.softmax(amounts, 0), jax.nn.logsumexp(amounts, 0)
        x = jnp.sum(kinds * means, 0)
        x_sd = jnp.sqrt(jnp.sum(kinds * (sds**2 + (means - x) ** 2), 0))
        return Belief(x, x_sd, eta, log_weights + amounts[:, None] + self._zeros(subject, eta))

    def log_long_run_mean(self, x: Array, eta: Array, shares: Array) -> Array:
        """log E(Y | X, η), over occasions with these shares, for each x by each η."""
        nodes, rule = (part.astype(x.dtype) for part in (_ERRORS, _ERROR_WEIGHTS))
        errors = (self.error_sds(x).T[..., None] * nodes).reshape(len(x), 1, -1)
        weights = jnp.outer(jnp.exp(self.log_error_shares), rule / rule.sum()).ravel()
        t = (x[:, None] + self.shifts)[..., None] + errors
        amounts = log_mean_exp(log_amount(t * self.coding.spread, self.power), weights)
        chances = self.coding.two_part * jax.nn.log_sigmoid(eta[:, None] + self.logit_shifts)
        amount, chance = log_mean_exp(amounts, shares)[:, None], log_mean_exp(chances, shares)
        # The mean of a product is the product of the means, plus a covariance.
        covariance = matmul(jnp.expm1(amounts - amount) * shares, jnp.expm1(chances.T - chance))
        return amount + chance + jnp.log1p(covariance)

    @property
    def shifts(self) -> Array:
        return self.at.shifts - jnp.sum(self.coding.shares * self.at.shifts)

    @property
    def logit_shifts(self) -> Array:
        return self.at.logit_shifts - jnp.sum(self.coding.shares * self.at.logit_shifts)

    def _parts(self, covariates: Array | None) -> tuple[Array, ...]:
        """The normals in X, the points in η, the normals' log masses, and log P(η | normal)."""
        at, r = self.at, self.correlation
        xi, steps, zeta = (nodes.astype(r.dtype) for nodes in (XI, XI_STEPS, ZETA))
        x = at.mean + jnp.exp(at.log_sd) * xi
        eta = at.logit + jnp.exp(at.log_logit_sd) * zeta
        if covariates is not None:
            x, eta = x + matmul(covariates, at.slopes), eta + matmul(covariates, at.logit_slopes)
        log_masses = matmul(_shapes(r.dtype), at.shape) + (np.log(steps) - xi**2 / 2)
        # At r = ±1 the law of ζ would fall between the points.
        variance = 1 - r**2 + float(OVERLAP * ZETA_STEP) ** 2
        log_link = jax.nn.log_softmax(-((zeta - r * xi[:, None]) ** 2) / (2 * variance))
        x_sd = jnp.exp(at.log_sd) * OVERLAP * steps
        return x, x_sd, eta, jax.nn.log_softmax(log_masses), log_link

    def _amounts(self, subject: Subject, x: Array, x_sd: Array) -> tuple[Array, Array, Array]:
        """By kind of error and normal in X: the amounts' log density, and X's mean and sd after.

        A rounded amount counts as spread over its step. Its ties would otherwise look exact.
        """
        power, spread, count = self.power, self.coding.spread, subject.measured.sum()
        t = box_cox(subject.logs, power)
        slope = 1 + power * t
        t = (t + power * slope * subject.blurs / 2) / spread - self.shifts
        t = jnp.clip(t, -_WILD, _WILD) * subject.measured
        blur = jnp.sum(subject.blurs * (slope / spread) ** 2) / jnp.maximum(count, 1)
        mean = t.sum() / jnp.maximum(count, 1)
        within = jnp.sum(subject.measured * (t - mean) ** 2) + (count - 1) * blur

        error = self.error_sds(x)
        total = error**2 + count * x_sd**2
        misfit = within / error**2 + (count * (mean - x) ** 2 + blur) / total + jnp.log(total)
        jacobian = power * subject.logs.sum() - count * math.log(2 * math.pi) / 2
        # Beyond the clip, the Jacobian would reward a power without limit.
        jacobian = jnp.where(jnp.abs(t).max() < _WILD, jacobian, -_WILD * (1 + count))
        log_density = jacobian - misfit / 2 - (count - 1) * jnp.log(error)
        log_density += self.log_error_shares[:, None]
        moved = x + count * x_sd**2 / total * (mean - x)
        return log_density, moved, x_sd * error * jax.lax.rsqrt(total)

    def _zeros(self, subject: Subject, eta: Array) -> Array:
        """At each η, the log chance of the subject's pattern of zeros."""
        logits = self.logit_shifts[:, None] + eta
        terms = subject.nonzero[:, None] * logits - subject.seen[:, None] * jax.nn.softplus(logits)
        return self.coding.two_part * terms.sum(0)


@functools.cache
def _shapes(dtype: Any) -> np.ndarray:
    """The leading modes of a curve whose third derivative is white noise, less its parabola."""
    curves = np.maximum(XI[:, None] - XI, 0) ** 2 / 2 * np.sqrt(XI_STEPS)
    root = (XI_STEPS * np.exp(-(XI**2) / 2))[:, None] ** 0.5
    parabolas = np.vander(XI, 3)
    curves -= parabolas @ np.linalg.lstsq(root * parabolas, root * curves)[0]
    # Modes are ranked by their size where subjects may lie, so that most resolve the middle.
    modes = np.linalg.svd(root**0.5 * curves)[2][:SHAPES].T
    # LAPACK's signs differ between processors, and a saved fit must mean the same on all.
    return (curves @ modes * np.sign(curves[-1] @ modes)).astype(dtype)
