"""The log-likelihood of a normal mixture, with its first two derivatives, in one pass.

    log p(w) = log Σ e^α N(w; m, LL' + S),    S the covariance of the row's error

With C = LL' + S, let u = L'C⁻¹(w − m), P = L'C⁻¹L and z = (1, u). A normal density obeys the heat
equation, so its derivatives along a move are itself times Hermite polynomials:

    first     E = zz' − P                                  (P is padded with zeros)
    second    E_ab E_cd + E_ac E_bd + E_ad E_bc − 2 z_a z_b z_c z_d
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.elimination import eliminate
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.joint.blocks import Block, Blocks
from jdeconv._likelihood.joint.components import Components, scales, triangle


class Sums(NamedTuple):
    """Sums over the rows, for K components whose moves have p entries."""

    log_likelihood: Array
    #: The gradient, of shape (K, p). Its first column counts each component's rows.
    score: Array
    #: The outer products of the rows' gradients, of shape (Kp, Kp).
    information: Any = None
    #: Each component's second derivative over p(w), of shape (K, p, p). The Hessian is these
    #: blocks less the information.
    bends: Any = None
    #: The information that each component's rows would give if it were alone.
    alone: Any = None


def sums(rows: Blocks, mixture: Components, roots: Array, curvature: bool = False) -> Sums:
    """The likelihood and its gradient in the frames `roots`, and perhaps its `curvature`."""
    log_masses = jnp.where(mixture.used, mixture.log_masses, -jnp.inf)[1:, None]
    a, b, place = triangle(d := roots.shape[-1])

    def visit(block: Block) -> tuple[Array, ...]:
        logs, first, squares = _hermite(
            block, mixture.means[1:], mixture.covariances[1:], roots[1:]
        )
        total, shares = normalised(log_masses + logs)
        total, weighted = matmul(total, block.weights), (block.weights * shares)[..., None]
        # Whole numbers add up without rounding, so that two long sums can still be compared.
        found = jnp.round(total), total - jnp.round(total), matmul(first, weighted)[..., 0]
        if not curvature:
            return found
        each = (jnp.sqrt(block.weights) * shares[:, None] * first).reshape(-1, len(block.weights))
        own = [jnp.sqrt(weighted).mT * x for x in (first, squares)]
        return *found, *(matmul(x, x.mT) for x in (each, *own))

    whole, fraction, score, *rest = rows.fold(visit)
    scale = scales(d, score.dtype)
    if not curvature:
        return Sums(whole + fraction, score * scale)
    information, products, fourth = rest
    crossed = products[:, place[a[:, None], a], place[b[:, None], b]]
    swapped = products[:, place[a[:, None], b], place[b[:, None], a]]
    bends = products + crossed + swapped - 2 * fourth
    both, every = np.outer(scale, scale), jnp.tile(scale, len(score))
    information *= jnp.outer(every, every)
    return Sums(whole + fraction, score * scale, information, bends * both, products * both)


def _hermite(block: Block, means: Array, covs: Array, roots: Array) -> tuple[Array, Array, Array]:
    """log N(w; m, C), and the triangles of E and zz'. Components run first, and rows last."""
    variables = range(d := len(block.w))
    matrix = [[covs[:, i, j, None] + block.cov[i, j] for j in variables] for i in variables]
    right = [
        [block.w[i] - means[:, i, None], *(roots[:, i, j, None] for j in range(i + 1))]
        for i in variables
    ]
    solved, log_peak = eliminate(matrix, right)

    def product(a: int, b: int) -> Any:
        """An entry of (w − m, L)' C⁻¹ (w − m, L), for a ≤ b."""
        return sum(row[a] * row[b] for row in solved if len(row) > b)

    z = [jnp.ones_like(log_peak), *(product(0, 1 + i) for i in variables)]
    pairs = list(zip(*triangle(d)[:2], strict=True))
    first = [z[a] * z[b] - (product(a, b) if a else 0) for a, b in pairs]
    squares = [z[a] * z[b] for a, b in pairs]
    return log_peak - product(0, 0) / 2, jnp.stack(first, 1), jnp.stack(squares, 1)


def normalised(logs: Array) -> tuple[Array, Array]:
    """The log of the sum over the first axis, and each term's share of it."""
    top = jax.lax.stop_gradient(logs.max(0))
    terms = jnp.exp(logs - top)
    total = terms.sum(0)
    return top + jnp.log(total), terms / total
