"""Growing a mixture from one component, by splitting those that fit their rows worst.

There is no random start. Splitting a component by the moves ±δ gains δ'Rδ / 2 to second order,
where R is its block of `bends`: the third and fourth Hermite moments of its rows. R's top
eigenvector finds skew and heavy tails. Two equal clusters show instead as negative kurtosis, at the
bottom of R.
"""

from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.linalg import eigh
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.joint.components import Components, unpacked
from jdeconv._likelihood.joint.mode import Point, Problem, Search, freedom, mode

T = TypeVar("T")

#: The splits that are tried at one size, before the mixture is taken to be large enough.
TRIES = 3
_SPLIT_LENGTH = 0.8


class Fitted(NamedTuple):
    """A mixture of one size."""

    mixture: Components
    log_likelihood: Array
    #: Minus that, plus the price of its effective number of parameters.
    score: Array
    freedom: Array
    #: The slots of the most promising splits, and their moves.
    slots: Array
    moves: Array


class Growth(NamedTuple):
    """The state of the search over sizes."""

    #: The mixture that is being split, the best of its splits so far, and their number.
    parent: Fitted
    child: Fitted
    tried: Array
    #: The best size so far, with its Hessian and the damping under which that is positive.
    best: Fitted
    hessian: Array
    damping: Array
    finished: Array
    passes: Array

    @classmethod
    def start(cls, problem: Problem, wanted: Any) -> Self:
        """One component, and a wide one if there are far outliers for it to take."""
        centre, cov, share, square = problem.spread
        d, dtype, apart = len(centre), centre.dtype, (share > 0) & (wanted != 1)
        share, square = jnp.where(apart, share, 1), jnp.where(apart, square, 1)
        cov *= 1 + 1e3 * jnp.finfo(dtype).eps * np.eye(d, dtype=dtype)
        mixture = Components(
            jnp.log(jnp.stack([share, 1 - share * apart, share])),
            jnp.tile(centre, (3, 1)),
            jnp.stack([cov, cov, square * cov]),
            1 + apart.astype(jnp.int32),
        )
        never, zero = jnp.asarray(jnp.inf, dtype), jnp.int32(0)
        moves = jnp.zeros((TRIES, (d + 1) * (d + 2) // 2), dtype)
        first = Fitted(mixture, -never, never, never, jnp.zeros(TRIES, jnp.int32), moves)
        return cls(first, first, zero - 1, first, moves[:0, :0], never, zero > 0, zero)

    def widened(self, capacity: int) -> Self:
        """The same state, with room for so many components."""
        parent, child, best = (
            fit._replace(mixture=fit.mixture.widened(capacity))
            for fit in (self.parent, self.child, self.best)
        )
        side = (capacity + 1) * best.moves.shape[1]
        hessian = jnp.pad(self.hessian, (0, side - len(self.hessian)))
        return self._replace(parent=parent, child=child, best=best, hessian=hessian)


@compiled("capacity")
def grow(problem: Problem, state: Growth, wanted: Any, most: Array, capacity: int) -> Growth:
    """Go on until the mixture fills its `capacity`, or is finished.

    That is at the `wanted` size. If this is 0, it is where no split pays, or at the `most`.
    """
    problem = problem.replace(rows=problem.rows.replace(skips=True))
    state, free = state.widened(capacity), wanted == 0

    def attempt(state: Growth) -> Growth:
        parent, first = state.parent, state.tried < 0
        start = _either(first, parent.mixture, _split(parent, state.tried))
        target = parent.log_likelihood + parent.moves.shape[1] / 3
        search = mode(problem, start, jnp.where(free, target, -jnp.inf))
        fit = _judged(problem, search)
        child = _either(first | (fit.score < state.child.score), fit, state.child)
        # A fixed size displaces all smaller ones.
        rival = jnp.where(free | (state.best.mixture.size == wanted), state.best.score, jnp.inf)
        better = search.converged & (fit.score < rival)
        kept = _either(better, (fit, search.point.hessian, search.damping), state[3:6])

        # One component has only two splits.
        exhausted = state.tried + 1 >= jnp.minimum(TRIES, 2 * parent.mixture.size)
        # A split that nearly pays may be a step towards one that does, as around a ring.
        near = child.score < state.best.score + (child.freedom - parent.freedom)
        full = child.mixture.size >= jnp.where(free, most, wanted)
        paid = first | (fit.score < parent.score) & (search.converged | ~full)
        onward = (paid | exhausted & (near | ~free)) & jnp.isfinite(child.score)
        ended = jnp.where(onward, full, exhausted | first)
        parent, tried = _either(onward, (child, 0 * state.tried), (parent, state.tried + 1))
        child = child._replace(score=jnp.where(onward, jnp.inf, child.score))
        return Growth(parent, child, tried, *kept, ended, state.passes + search.steps)

    def running(state: Growth) -> Array:
        return ~state.finished & ((state.parent.mixture.size < capacity) | (state.tried < 0))

    return jax.lax.while_loop(running, attempt, state)


def _either(condition: Array, a: T, b: T) -> T:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def _judged(problem: Problem, search: Search) -> Fitted:
    point, parameters = search.point, freedom(problem, search.point)
    fitness = point.log_likelihood(problem.rows.size)
    price = problem.tuned.price * problem.tuned.price_growth ** jnp.log10(problem.rows.size / 500)
    score = jnp.where(point.value < jnp.inf, price * parameters - fitness, jnp.inf)
    return Fitted(point.mixture, fitness, score, parameters, *_splits(point))


def _splits(point: Point) -> tuple[Array, Array]:
    """The slots and moves of the splits for which the evidence is strongest."""
    d, found = point.roots.shape[-1], point.sums

    def both(bends: Array, information: Array, rows: Array) -> tuple[Array, Array]:
        top = jnp.pad(eigh(bends[1:, 1:])[1][:, -1], (1, 0))
        bottom = jnp.pad(eigh(bends[d + 1 :, d + 1 :])[1][:, 0], (d + 1, 0))
        values, axes = eigh(unpacked(bottom)[2])
        apart = jnp.pad(axes[:, jnp.abs(values).argmax()], (1, len(top) - d - 1))
        tests = jnp.stack([top, bottom])
        moment, variance = (jnp.sum(matmul(tests, x) * tests, 1) for x in (bends, information))
        strength = jnp.sqrt(rows) * moment * np.array([1, -1], top.dtype) / (variance + 1)
        return strength, jnp.stack([top, apart])

    strengths, moves = jax.vmap(both)(found.bends, found.alone, found.score[:, 0])
    strengths = jnp.where(point.mixture.used[1:, None], strengths, -jnp.inf)
    order = jax.lax.top_k(strengths.ravel(), TRIES)[1]
    return 1 + order // 2, _SPLIT_LENGTH * moves.reshape(-1, moves.shape[-1])[order]


def _split(parent: Fitted, choice: Array) -> Components:
    """The mixture with one component cut in two, which keep its mean and nearly its spread."""
    mixture, slot, move = parent.mixture, parent.slots[choice], parent.moves[choice]
    slots, root = jnp.arange(len(mixture.means)), mixture.frames()[0][slot]
    new = slots == mixture.size + 1
    signs = (slots == slot).astype(move.dtype) - new
    copied = mixture.taken(jnp.where(new, slot, slots))._replace(size=mixture.size + 1)
    # Shrinking the frame along the move makes room for the distance between the two.
    b = unpacked(move)[1]
    shift = matmul(root, b)
    root -= jnp.outer(shift, b) / (1 + jnp.sqrt(1 - matmul(b, b)))
    halves = copied._replace(
        log_masses=copied.log_masses - jnp.abs(signs) * np.log(2).astype(b.dtype),
        means=copied.means + signs[:, None] * shift,
        covariances=copied.covariances - jnp.abs(signs)[:, None, None] * jnp.outer(shift, shift),
    )
    return halves.moved(root, signs[:, None] * move.at[1 : len(b) + 1].set(0))
