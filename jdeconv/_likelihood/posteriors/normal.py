"""Posteriors under normal errors, from one set of points that all rows share.

Two Gauss points in each piece of the prior suffice for a row whose error is at least as wide as the
pieces under it. Its integrals are then one product with a matrix. A plain call gives the few other
rows to `Row`, which a traced one uses for all.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import less, padded_size
from jdeconv._base.numerics import gauss_legendre, is_double, lookup, matmul
from jdeconv._base.tracing import on_accelerator, untransformed
from jdeconv._laws.families import Normal
from jdeconv._likelihood.cubics import between
from jdeconv._likelihood.dependence.trend import Move, undone
from jdeconv._likelihood.posteriors.table import Summaries, Table, mixed_marginal
from jdeconv._rows.rows import Chunk

_CHUNK = 1024


def summarised(table: Table) -> Summaries:
    """Every row's summaries, by the quicker way where it applies."""
    sample, conditional = table.sample, table.conditional
    straight = conditional is None or conditional.trend.link.limits is None
    plain = untransformed() and len(sample.w) > _CHUNK and not is_double(sample.dtype)
    # Rows are sorted out on the host, which an accelerator would have to wait for.
    if on_accelerator() or not (plain and straight and type(sample.noise) is Normal):
        return table.summarised(False)
    found, doubtful = _shared(table)
    if not len(rows := np.flatnonzero(np.asarray(doubtful)[: int(sample.count)])):
        return found
    padded = np.resize(rows, padded_size(len(rows)))
    exact = table.taken(lambda values: np.asarray(values)[padded], len(rows)).summarised(True)

    def mended(values: Array, better: Array) -> Array:
        mended = np.array(values)
        mended[padded[: len(rows)]] = np.asarray(better)[: len(rows)]
        return jax.device_put(mended)

    return jax.tree.map(mended, found, exact)


@jax.jit
def _shared(table: Table) -> tuple[Summaries, Array]:
    """The summaries, and which rows they cannot be trusted for."""
    rows, units, conditional = table.sample, table.units, table.conditional
    prior = conditional.pieces if conditional else table.prior
    (u, shares), edges, totals = gauss_legendre(2, rows.dtype), prior.edges, prior.masses()
    pieces, widths = jnp.arange(2 * len(totals)) // 2, jnp.diff(edges)
    x = (edges[:-1, None] + widths[:, None] * u).ravel()
    masses = (totals[:, None] * jax.nn.softmax(prior.log.on(pieces, x).reshape(-1, 2))).ravel()
    middle = prior.quantile(jnp.asarray(0.5, rows.dtype))
    # Without a trend, the same pieces are below the point, and above it, in every row.
    shared = prior.log.piece_of(units.locate(table.zero))
    terms = [
        x**0,
        x - middle,
        (x - middle) ** 2,
        widths[pieces] ** 4,
        pieces < shared,
        pieces > shared,
    ]
    columns = masses[:, None] * jnp.stack(terms, 1)

    def visit(chunk: Chunk) -> tuple[Summaries, Array]:
        sd = jnp.broadcast_to(chunk.noise.sd, chunk.w.shape)
        w, zero = units.place(chunk.w + (rows.offset - units.offset)), units.locate(table.zero)
        move = Move(0.0, 0.0, table.point and table.point.log_odds)
        if conditional:
            move = jax.vmap(lambda z, sd: conditional.move(z, chunk.noise.replace(sd=sd)))(
                chunk.covariates, sd
            )
            w, zero = (conditional.trend.link.moved(undone(move), z) for z in (w, zero))
        scale = units.unit * jnp.exp(move.log_scale)
        width, zero = sd / scale, between(jnp.broadcast_to(zero, w.shape), edges[0], edges[-1])

        def heights(at: Array) -> Array:
            return jnp.exp(-(((at - w[:, None]) * (math.sqrt(0.5) / width[:, None])) ** 2))

        likelihood, split = heights(x), prior.log.piece_of(zero)
        total, first, second, coarse, *wholes = matmul(likelihood, columns).T
        if conditional:
            sides = pieces < split[:, None], pieces > split[:, None]
            wholes = [matmul(jnp.where(side, likelihood, 0), masses) for side in sides]
        mean = first / total
        variance = second / total - mean**2

        def side(whole: Array, start: Array, end: Array) -> Array:
            at = start[:, None] + (end - start)[:, None] * u
            part = heights(at) * jnp.exp(prior.log.on(split[:, None], at))
            return (whole + (end - start) * jnp.sum(part * shares, 1)) / total

        tails = (
            side(wholes[0], lookup(edges, split), zero),
            side(wholes[1], zero, edges[split + 1]),
        )
        log, log_odds = jnp.log(total / sd) - math.log(2 * math.pi) / 2, None
        if table.point:
            at_point = chunk.noise.log_prob(chunk.w, less(table.point.at, rows.offset))
            log_odds = move.log_odds + (at_point - log)
            log = mixed_marginal(move.log_odds, at_point, log)
        centre = conditional.trend.link.moved(move, middle + mean) if conditional else middle + mean
        trusted = (coarse < total * width**4) & (
            lookup(widths, prior.log.piece_of(w)) < 1.5 * width
        )
        trusted &= (total > 1e-25) & (mean**2 < 300 * variance) & (sd < jnp.inf)
        return Summaries(log, log_odds, units.value(centre), variance * scale**2, tails), ~trusted

    return rows.map(visit, _CHUNK)
