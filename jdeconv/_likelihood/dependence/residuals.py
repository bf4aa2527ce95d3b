"""Evidence about E, from evidence about X: each row's likelihood, read where its move takes E."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks, map_chunks
from jdeconv._base.numerics import cell_of, horner, matmul
from jdeconv._base.splines import add_stencils
from jdeconv._likelihood.dependence.fitting import CHUNK, Mixture
from jdeconv._likelihood.dependence.trend import Link, Move
from jdeconv._likelihood.evidence import STRAYS, Evidence
from jdeconv._likelihood.mesh import Mesh

# The cubic through each two nodes, with the slopes of the chords about them.
_CUBIC = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
# Pools differ by a factor of 2 in the width of their rows' posteriors.
_WIDTHS = 6


def residual_mesh(mesh: Mesh, masses: Array, share: Array) -> Mesh:
    """The mesh with its nodes drawn, by this share of the way, to where E has these masses."""
    x, ends = mesh.nodes, mesh.nodes[np.array([0, -1])]
    centre = matmul(masses, x)
    sd = 1.25 * matmul(masses, jnp.hypot(x - centre, mesh.widths))
    low, high = jnp.arcsinh((ends - centre) / sd)
    steps = np.linspace(0, 1, 2 * mesh.cells + 1, dtype=x.dtype)[1:-1]
    inner = slice(2 * mesh.margin + 1, len(mesh.points) - 2 * mesh.margin - 1)
    points = mesh.points.at[inner].set(centre + sd * jnp.sinh(low + (high - low) * steps))
    # The spread of W less what the covariates explain, roughly.
    spread = 1.12 * jax.lax.rsqrt(mesh.spread**-2 + (2 * sd) ** -2)
    drawn = {"points": points, "centre": centre, "spread": spread, "scale": spread}
    return mesh.replace(
        **{k: (old := getattr(mesh, k)) + share * (x - old) for k, x in drawn.items()}
    )


def residual_evidence(
    evidence: Evidence, moves: Move, link: Link, old: Mesh, new: Mesh, working: Array | None
) -> Evidence:
    """`moves` has an entry for each row, with its null log odds in full.

    Given `working` masses for E, the rows are pooled.
    """
    nodes, null = len(new.nodes), mean_null_share(evidence, moves)

    def read(move: Move, values: Array) -> Array:
        position = old.position(link.moved(move, new.nodes)) - old.margin
        cell, u = cell_of(jnp.clip(position, 0, nodes - 1), nodes - 1)
        padded, cubic = jnp.pad(values[:nodes], 1, "edge"), _CUBIC.astype(u.dtype)
        found = jnp.maximum(sum(padded[cell + k] * horner(cubic[:, k], u) for k in range(4)), 0)
        if len(values) == nodes:
            return found
        # E then has the mean null share, and the row's own is a part of its likelihood.
        others = found * (jax.nn.sigmoid(-move.log_odds) / (1 - null))
        return jnp.append(others, values[-1] * jax.nn.sigmoid(move.log_odds) / null)

    cost = jnp.broadcast_to(evidence.cost, evidence.likelihood.shape[1:])
    cost = cost.at[:nodes].set(jnp.interp(new.nodes, old.nodes, cost[:nodes]))
    if working is None:
        moved = map_chunks(
            lambda rows, _: jax.vmap(read)(*rows), (moves, evidence.likelihood), CHUNK
        )
        return evidence.replace(likelihood=moved + 1e-12, cost=cost)

    def visit(rows: Any, _: Any) -> Array:
        weights, move, *tables = rows
        tables = [jax.vmap(read)(move, table) + 1e-12 for table in tables]
        return _pooled(weights, tables, working + STRAYS / evidence.size, nodes)

    chances = [evidence.selection[1]] if evidence.selection else []
    sums = fold_chunks(visit, (evidence.weights, moves, evidence.likelihood, *chances), CHUNK)
    weights = sums[:, 0]
    likelihood, *chances = jnp.split(sums[:, 1:] / (weights[:, None] + 1e-9), 1 + len(chances), 1)
    selection = (weights / weights.sum(), chances[0] + 1e-12) if chances else None
    return Evidence(weights, likelihood + 1e-12, selection, cost)


def mean_null_share(evidence: Evidence, moves: Move) -> Array:
    """The share of the rows that their moves put at the point mass, kept off 0 and 1."""
    share = matmul(evidence.weights, jax.nn.sigmoid(moves.log_odds)) / evidence.size
    return jnp.clip(share, 1e-6, 1 - 1e-6)


def working_masses(mixture: Mixture, shape: Array, null: Array) -> Array:
    """The mixture at the mean covariates, with this null share if it has a point mass."""
    masses = mixture.replace(point=False).masses(shape, jnp.zeros_like(shape[:3]))
    return jnp.append((1 - null) * masses, null) if mixture.point else masses


def _pooled(weights: Array, tables: list[Array], masses: Array, nodes: int) -> Array:
    """Sums of 1 and of the tables' rows, in pools of like posterior mean and width.

    Each row is divided by its value at the `masses`, so that there the pools have exactly the
    scores of their rows.
    """
    posterior, place = tables[0][:, :nodes] * masses[:nodes], np.arange(nodes, dtype=masses.dtype)
    posterior /= posterior.sum(1, keepdims=True)
    mean = matmul(posterior, place)
    width = jnp.log2(1 + jnp.sum(posterior * (place - mean[:, None]) ** 2, 1)) / 2
    (node, u), (rank, v) = (
        cell_of(mean, nodes - 1),
        cell_of(width.clip(0, _WIDTHS - 1), _WIDTHS - 1),
    )
    scaled = [table / matmul(table, masses)[:, None] for table in tables]
    rows = jnp.column_stack([jnp.ones_like(weights), *scaled])
    sums = jnp.zeros((_WIDTHS * nodes, rows.shape[1]), rows.dtype)
    for i, j in np.ndindex(2, 2):
        share = weights * (u if i else 1 - u) * (v if j else 1 - v)
        first = (rank + j) * nodes + node + i
        sums = add_stencils(sums, first[:, None], (rows * share[:, None])[:, None])
    return sums
