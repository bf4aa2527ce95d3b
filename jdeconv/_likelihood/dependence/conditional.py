"""The distribution of X at given covariates, and over many rows of them."""

from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.numerics import matmul, slopes_of
from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import with_slope
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.cubics import Cubics
from jdeconv._likelihood.dependence.fitting import CHUNK
from jdeconv._likelihood.dependence.trend import Move, Trend, undone
from jdeconv._likelihood.log_density import Pieces

_SCORES = np.array([NormalDist().inv_cdf((k + 0.5) / 32) for k in range(32)])


class Conditional(Pytree):
    """The density of E, the null log odds at the mean covariates, and the trend."""

    trend: Trend
    pieces: Pieces
    log_odds: Any

    def knows(self, law: Observation | None) -> bool:
        """Whether this law has the size that the trend follows."""
        size = self.trend.size
        return size is not None and law is not None and size.name in law.size()

    def move(self, covariates: tuple[Array, ...], law: Any, score: Any = 0.0) -> Move:
        """That of one row. A size that the law lacks is `score` sds from the expected one."""
        trend, size, columns = self.trend, self.trend.size, list(covariates)
        if size is not None and self.knows(law):
            columns.append(size.logged(law.size()[size.name]))
        elif size is not None:
            z = (jnp.asarray(columns, size.floor.dtype) - trend.centres[:-1]) / trend.scales[:-1]
            expected = matmul(z, size.slopes) + score * size.spread
            columns.append(jnp.clip(trend.centres[-1] + expected, *size.ends))
        return self.at(jnp.stack(columns))

    def at(self, columns: Array) -> Move:
        """The trend's moves, with the null log odds in full."""
        move = self.trend.at(columns)
        return move._replace(log_odds=move.log_odds + self.log_odds)

    def moved(self, move: Move) -> Pieces:
        """The density of X after one move. Each piece keeps its mass."""
        link, (edges, terms) = self.trend.link, vars(self.pieces.log).values()
        moved = link.moved(move, edges)
        if link.limits is None:
            return self.pieces.replace(log=Cubics(moved, terms.at[:, 0].add(-move.log_scale)))
        # Rounding may bring edges together beside a bound.
        moved = jax.lax.cummax(moved + 1e-6 * (edges - moved))
        moved += jnp.cumsum(jnp.append(0, jnp.diff(moved) <= 0) * jnp.abs(moved)) * 3e-7
        stretch = jnp.log(jnp.diff(moved) / jnp.diff(edges) + 1e-30)
        lean = jnp.clip(slopes_of(stretch), -0.3, 0.3)
        terms = terms.at[:, 0].add(lean / 2 - stretch).at[:, 1].add(-lean)
        return self.pieces.replace(log=Cubics(moved, terms))

    def given(self, covariates: tuple[Array, ...], law: Any) -> tuple[Pieces, Array]:
        """The density and the null log odds at one row, over the sizes of such rows if need be."""
        move = self.move(covariates, law)
        if self.trend.size is None or self.knows(law):
            return self.moved(move), move.log_odds
        scores = _SCORES.astype(move.shift.dtype)
        moves = jax.vmap(lambda score: self.move(covariates, None, score))(scores)
        wider = jnp.log1p(jnp.ptp(moves.shift) + jnp.ptp(moves.log_scale))
        widened = move._replace(log_scale=move.log_scale + wider)
        nodes = self.trend.link.moved(widened, self.pieces.nodes)
        return self.mixed(moves, jnp.ones_like(scores), nodes)

    def mixed(self, moves: Move, weights: Array, nodes: Array) -> tuple[Pieces, Array]:
        """The same over many moves, tabulated at these nodes."""
        link, widths = self.trend.link, slopes_of(nodes)
        # The slope of a move can be infinite on a bound.
        inner = nodes.at[0].add(widths[0] / 4).at[-1].add(-widths[-1] / 4)
        widths = widths.at[np.array([0, -1])].divide(2)

        def masses(move: Move) -> Array:
            slope = with_slope(lambda x: link.moved(undone(move), x), inner)[1]
            logs = self.pieces.log(link.moved(undone(move), nodes))
            return jax.nn.softmax(logs + jnp.log(widths * slope + 1e-30))

        def visit(rows: Any, _: Any) -> Array:
            return matmul(rows[1], jax.vmap(masses)(rows[0]))

        null, others = (weights * jax.nn.sigmoid(sign * moves.log_odds) for sign in (1, -1))
        total = fold_chunks(visit, (moves, others / others.sum()), CHUNK)
        ends = self.pieces.low, self.pieces.high
        pieces = Pieces.through(nodes, jnp.log(total / widths + 1e-30), *ends)
        return pieces, jnp.log(null.sum() / others.sum())
