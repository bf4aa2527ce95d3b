"""The likelihood of w and y together, as a sum of the rows' integrals, and its penalty."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._likelihood.coefficients import shape
from jdeconv._likelihood.coefficients.integral import Factor, Integral
from jdeconv._likelihood.coefficients.points import Hint
from jdeconv._likelihood.coefficients.search import Quadratic, Solution, solved
from jdeconv._likelihood.coefficients.table import Table

# The prior sd of the change in the log sd of X, for one sd of a covariate.
_UNEVENNESS = 0.1
_SAMPLE = 2**15


class Joint(Pytree):
    """θ is the family's, and then if X has a model, γ, κ and φ as in `shape`.

    With no family this is the likelihood of w alone.
    """

    table: Table
    family: Any
    #: It gives each row's `points`.
    source: Any
    #: If X has a model: first values of γ₀ and κ₀, and about the variance of X given w.
    anchor: Any = None
    blur: Any = None
    #: The length of φ. Where it is not 0, φ places and scales f, and γ₀ and κ₀ keep to the anchor.
    terms: int = static(default=0)
    #: Whether rows may have gone unrecorded.
    selected: bool = static(default=False)

    @property
    def size(self) -> Array:
        return self.table.size

    def split(self, theta: Array) -> list[Array]:
        """The family's parameters, γ, κ and φ."""
        sizes = [self.terms, *[self.table.given.shape[1]] * 2] if self.modelled else [0, 0, 0]
        return jnp.split(theta, len(theta) - np.cumsum(sizes)[::-1])

    @property
    def modelled(self) -> bool:
        return self.anchor is not None

    def maximum(self, start: Array) -> Solution:
        """The fit. Among many rows, a sample of them takes the first steps."""
        if (rows := len(self.table.z)) >= 4 * _SAMPLE:
            fixed, picks = jax.lax.stop_gradient(self), np.arange(_SAMPLE) * rows // _SAMPLE
            sample = fixed.replace(table=jax.tree.map(lambda column: column[picks], fixed.table))
            first = solved(sample, jax.lax.stop_gradient(start))
            start = jnp.where(first.converged > 0, first.theta, start)
        return solved(self, start)

    def gradient(self, theta: Array) -> Array:
        total = self.table.fold(lambda rows: matmul(rows.weights, self.scores(theta, rows)))
        return jax.grad(lambda theta: self.penalty(theta)[0])(theta) - total

    def quadratic(self, theta: Array, searching: bool = False) -> Quadratic:
        def prior(theta: Array) -> Array:
            return self.penalty(theta)[0] + self.size * self._constant(theta)

        log, score, hessian, squares = self.table.fold(partial(self._sums, theta), searching)
        (penalty, root), slope = jax.value_and_grad(self.penalty, has_aux=True)(theta)
        if self.family is not None and self.family.by_means:
            # One large count would swamp the squares, and this likelihood is concave.
            squares = -hessian
        metric = squares + matmul(root.T, root) + jnp.diag(1e-5 * jnp.diag(squares) + 1e-9)
        return Quadratic(penalty - log, slope - score, jax.hessian(prior)(theta) - hessian, metric)

    def penalty(self, theta: Array) -> tuple[Array, Array]:
        """Minus the log prior, and a root of about its precision for the model of X."""
        own, gamma, kappa, phi = self.split(theta)
        blur = self.blur if self.modelled else jnp.zeros_like(self.size)
        value = 0 * blur if self.family is None else self.family.penalty(own, blur)
        if not self.modelled:
            return value, jnp.zeros((0, len(theta)), theta.dtype)
        # Left free beside φ, these two would lie along a curved valley, in which Newton crawls.
        hold = 10 * jnp.sqrt(self.size) if self.terms else 1e-3
        first = np.arange(len(kappa)) == 0
        # A column set aside may be all 0, so its coefficient needs a prior.
        aside = np.arange(len(kappa)) >= self.table.z.shape[1]
        roots = jnp.append(first * hold + aside, jnp.where(first, hold, 1 / _UNEVENNESS))
        roots = roots.astype(theta.dtype)
        moves = jnp.append(gamma - first * self.anchor[0], kappa - first * self.anchor[1])
        value, root = value + jnp.sum((roots * moves) ** 2) / 2, jnp.diag(roots)
        blur = self.blur * jnp.exp(-2 * self.anchor[1])
        if self.terms:
            roughness, own_root = shape.penalty(phi, self.size, blur)
            value, root = value + roughness, block_diag(root, own_root)
        else:
            # This stops the sd of X short of 0, where the points could not follow it.
            known = self.size * (1 - blur) ** 2
            value += (1 + known) / 4 * jax.nn.relu(self.anchor[1] - kappa[0] - 1) ** 3
        return value, jnp.pad(root, ((0, 0), (len(own), 0)))

    def scores(self, theta: Array, rows: Table, parts: Any = None) -> Array:
        """The derivatives of each row's log-likelihood, of shape (rows, parameters).

        `parts` are the `integrals`, if they are at hand.
        """
        slopes, parts = self.slopes(theta, rows), parts or self.integrals(theta, rows)
        scores = sum(sign * part.scores(slopes, part.shares) for sign, part in parts)
        return scores + self._outer_scores(theta, rows)

    def slopes(self, theta: Array, rows: Table) -> Array:
        """The derivatives of the rows' indices in all parameters but φ."""
        head, phi = jnp.split(theta, [len(theta) - self.terms])
        return jax.jacfwd(lambda head: jnp.stack(self._indices(jnp.append(head, phi), rows)))(head)

    def integrals(self, theta: Array, rows: Table) -> list[tuple[int, Integral]]:
        """Those whose logs, with these signs, add up to each row's log-likelihood."""
        indices, phi = self._indices(theta, rows), self.split(theta)[3]
        own, model = (indices[:-2], indices[-2:]) if self.modelled else (indices, [])
        hint = self.family.hint(rows.outcome, *own) if own else Hint()
        points, response = self.source.points(rows.places, hint), Factor(0, [], {})
        if own:
            response = Factor.of(partial(self.family.log_prob, rows.outcome, points.x), own)
        found = [(1, Integral.of(points, response, model, phi))]
        if self.selected:
            points = self.source.recorded(rows.places, model[0], jnp.exp(model[1]))
            unseen = Factor(0, [jnp.zeros_like(points.x)] * len(own), {})
            found.append((-1, Integral.of(points, unseen, model, phi)))
        return found

    def _indices(self, theta: Array, rows: Table) -> list[Array]:
        own, gamma, kappa, _ = self.split(theta)
        indices = [] if self.family is None else self.family.indices(own, rows)
        return indices + [matmul(rows.given, part) for part in (gamma, kappa) if self.modelled]

    def _constant(self, theta: Array) -> Array:
        """That of log f, which cancels under selection."""
        kept = self.terms and not self.selected
        return shape.masses(self.split(theta)[3])[2] if kept else jnp.zeros((), theta.dtype)

    def _outside(self, theta: Array, rows: Table) -> Array:
        own = self.split(theta)[0]
        return 0 * rows.weights if self.family is None else self.family.outside(own, rows)

    def _outer_scores(self, theta: Array, rows: Table) -> Array:
        return jax.jacfwd(self._outside)(theta, rows) - jax.grad(self._constant)(theta)

    def _sums(self, theta: Array, rows: Table) -> tuple[Array, Array, Array, Array]:
        """The rows' log-likelihood, its gradient and Hessian, and the scores' sum of squares."""
        v, slopes, parts = rows.weights, self.slopes(theta, rows), self.integrals(theta, rows)
        log, means, scores, hessian = (
            sum(sign * value for (sign, _), value in zip(parts, values, strict=True))
            for values in zip(*((p.log, *p.derivatives(slopes, v)) for _, p in parts), strict=True)
        )

        def curved(theta: Array) -> Array:
            indices = jnp.stack(self._indices(theta, rows))
            return matmul(v, self._outside(theta, rows) + jnp.sum(indices * means, 0))

        log += self._outside(theta, rows) - self._constant(theta)
        scores += self._outer_scores(theta, rows)
        hessian += jax.hessian(curved)(theta)
        return matmul(v, log), matmul(v, scores), hessian, matmul(scores.T * v, scores)
