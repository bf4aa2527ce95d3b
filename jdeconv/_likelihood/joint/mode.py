"""The posterior mode of a mixture of one size, by Newton's method with Levenberg's damping.

EM takes thousands of steps where components overlap, and stops short of the mode. The exact Hessian
costs a few of its steps, and about fifteen reach the mode to within rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import eigh, newton_step, whitening
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.joint.blocks import Blocks, Spread
from jdeconv._likelihood.joint.components import Components, unpacked
from jdeconv._likelihood.joint.evidence import Sums, sums
from jdeconv._likelihood.joint.prior import Tuning, penalty

_MOST_STEPS, _PATIENT_STEPS = 120, 12
# The longest move of one component, beyond which the quadratic model is not worth trying.
_REACH = 1.5


class Point(NamedTuple):
    """A mixture, with minus its log posterior to second order in the moves of all its slots."""

    mixture: Components
    roots: Array
    sums: Sums
    value: Array
    gradient: Array
    #: The largest move by which rounding can displace a component.
    blur: Array
    hessian: Any = None
    #: The prior's part of the Hessian, as each component's in its own move and Ψ's.
    stiffness: Any = None

    def log_likelihood(self, size: Array) -> Array:
        """That of the mixture scaled to mass 1, for rows whose weights add up to `size`."""
        log_mass = jax.nn.logsumexp(self.mixture.log_masses[1:], where=self.mixture.used[1:])
        return self.sums.log_likelihood - size * log_mass


class Problem(Pytree):
    """All that a mixture is fitted to."""

    rows: Blocks
    spread: Spread
    tuned: Tuning

    def at(self, mixture: Components, curvature: bool = True) -> Point:
        roots, inverses = mixture.frames()
        found = sums(self.rows, mixture, roots, curvature)
        one, arguments = penalty(mixture, roots, inverses, self.spread, self.rows.size, self.tuned)
        zero, used = jnp.zeros((2, found.score.shape[1]), roots.dtype), mixture.used[1:]

        def each(function: Any, *others: Array) -> Any:
            values = jax.vmap(lambda *given: function(zero, *given))(*others)
            return jax.tree.map(lambda x: jnp.where(used, x.T, 0).T, values)

        values, slopes = each(jax.value_and_grad(one), *arguments)
        gradient = jnp.vstack([slopes[:, 1].sum(0), slopes[:, 0] - found.score]).ravel()
        value = values.sum() - found.log_likelihood
        point = Point(mixture, roots, found, value, gradient, mixture.blur(inverses))
        if not curvature:
            return point

        def turn(moves: Array, score: Array) -> Array:
            """exp(B) bends away from I + B, along which the likelihood was differentiated."""
            bend, slope = unpacked(moves[0])[2], unpacked(score)[2]
            return jnp.sum(slope * matmul(bend, bend)) / 4

        stiffness = each(jax.hessian(one), *arguments)
        bends = each(jax.hessian(turn), found.score).at[:, 0, :, 0].add(found.bends)
        information = jnp.pad(found.information, (zero.shape[1], 0))
        return point._replace(hessian=information + _arrow(stiffness - bends), stiffness=stiffness)

    def units(self, mixture: Components) -> Array:
        """The standard error that each entry of the moves would have from exact, labelled rows.

        It is 0 for those that are not in use.
        """
        d, dtype = mixture.means.shape[1], mixture.means.dtype
        rows = (self.rows.size * jnp.exp(mixture.log_masses)).at[0].set(mixture.size.astype(dtype))
        free = np.ones((len(rows), (d + 1) * (d + 2) // 2), bool)
        free[0, : d + 1] = False
        return jnp.where(free & mixture.used[:, None], jax.lax.rsqrt(rows + 4)[:, None], 0).ravel()


def _arrow(blocks: Array) -> Array:
    """The whole Hessian, from each component's in its own move and Ψ's."""
    count, _, p = blocks.shape[:3]
    own = blocks[:, 0, :, None, 0] * np.eye(count, dtype=blocks.dtype)[:, None, :, None]
    edge = blocks[:, 0, :, 1].reshape(-1, p)
    return jnp.block([[blocks[:, 1, :, 1].sum(0), edge.T], [edge, own.reshape(count * p, -1)]])


def _scaled(matrix: Array, units: Array, damping: Array) -> Array:
    return matrix * units * units[:, None] + jnp.diag(jnp.where(units > 0, damping, 1))


class Search(NamedTuple):
    """Where Newton's method stands, and the move that it would try next."""

    point: Point
    move: Array
    damping: Array
    #: How many moves in a row were undamped and negligible.
    calm: Array
    steps: Array

    @property
    def converged(self) -> Array:
        return self.calm >= (3 if is_double(self.move.dtype) else 2)

    @property
    def promise(self) -> Array:
        """The gain that the quadratic model predicts."""
        return -matmul(self.move, self.point.gradient + matmul(self.point.hessian, self.move) / 2)


def mode(problem: Problem, start: Components, target: Array) -> Search:
    """Descend from `start`. The search gives up if it is crawling, far below a `target`
    log-likelihood.
    """
    dtype, size = start.means.dtype, problem.rows.size
    eps = jnp.finfo(dtype).eps

    def negligible(point: Point) -> Array:
        return 1e-3 + size * (4 * eps + point.blur**2)

    def step(last: Search) -> Search:
        old = last.point
        new = problem.at(old.mixture.moved(old.roots, last.move.reshape(len(old.roots), -1)))
        # Near the mode a true gain is lost in the value's rounding, and the model is trusted.
        rounding = 4 * eps * (jnp.abs(new.value) + size)
        rounding += 2 * old.blur * (jnp.sqrt(size) + size * old.blur)
        ratio = (old.value - new.value + rounding) / (last.promise + rounding)
        gained = (ratio > 0) & jnp.isfinite(new.value + new.hessian.sum())
        point = jax.tree.map(lambda a, b: jnp.where(gained, a, b), new, old)
        eased = jnp.where(last.promise < negligible(old), 0.01, jnp.where(ratio > 0.6, 0.2, 1))
        factor = jnp.where(gained & (ratio > 0.2), jnp.where(last.steps > 0, eased, 1), 5)
        move, damping = _proposal(problem, point, jnp.maximum(factor * last.damping, 8 * eps))
        found = Search(point, move, damping, last.calm, last.steps + 1)
        calm = (found.promise < negligible(point)) & (damping < 3e-5) & (point.value < jnp.inf)
        return found._replace(calm=jnp.where(calm, last.calm + 1, 0))

    def running(at: Search) -> Array:
        hopeless = (at.steps >= _PATIENT_STEPS) & (
            at.point.log_likelihood(size) + 10 * at.promise < target
        )
        stuck = (at.damping > 1e4) | ((at.steps > 0) & (at.point.value == jnp.inf))
        return ~(at.converged | hopeless | stuck) & (at.steps < _MOST_STEPS)

    # The first step has no length, and only finds the value and its derivatives.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.at, start))
    blank = blank._replace(mixture=start, value=blank.value + jnp.inf)
    first = Search(blank, blank.gradient, jnp.asarray(0.03, dtype), jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(running, step, first)


def _proposal(problem: Problem, point: Point, damping: Array) -> tuple[Array, Array]:
    """Newton's move, damped until it is downhill and short. That takes no pass over the rows."""
    units = problem.units(point.mixture)

    def damped(state: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = 2.5 * state[1]
        hessian = _scaled(point.hessian, units, damping)
        return units * newton_step(hessian, units * point.gradient), damping

    def unfit(state: tuple[Array, Array]) -> Array:
        longest = jnp.sum(state[0].reshape(len(point.roots), -1) ** 2, 1).max()
        return ~(jnp.isfinite(state[0]).all() & (longest <= _REACH**2)) & (state[1] < 1e5)

    return jax.lax.while_loop(unfit, damped, (units + jnp.inf, damping / 2.5))


def freedom(problem: Problem, point: Point) -> Array:
    """The effective number of parameters: the data's share of the information about them."""
    units = problem.units(point.mixture)
    information = jnp.pad(point.sums.information, (point.sums.score.shape[1], 0))
    # Where the prior levels off it is not convex, and carries no information.
    blocks = point.stiffness.reshape(len(point.stiffness), 2 * point.sums.score.shape[1], -1)
    values, axes = jax.vmap(eigh)(blocks)
    convex = matmul(axes * jax.nn.relu(values)[:, None], axes.mT).reshape(point.stiffness.shape)
    both = _scaled(information + _arrow(convex), units, jnp.asarray(1e-4, units.dtype))
    root = whitening(both) * units
    found, most = jnp.sum(matmul(root, information) * root), jnp.sum(units > 0, dtype=units.dtype)
    return jnp.where(found < most, found, most)


def polished(problem: Problem, mixture: Components, hessian: Array, damping: Array) -> Components:
    """The mode, as a differentiable function of the problem, given one found for its values.

    With the Hessian fixed at the mode, each of Newton's steps makes one more derivative exact.
    """
    units = jax.lax.stop_gradient(problem.units(mixture))
    root = whitening(_scaled(hessian, units, damping)) * units

    def step(mixture: Components, _: None) -> tuple[Components, None]:
        point = problem.at(mixture, curvature=False)
        move = -matmul(matmul(root, point.gradient), root).reshape(len(point.roots), -1)
        return mixture.moved(point.roots, move), None

    return jax.lax.scan(step, mixture, length=2)[0]
