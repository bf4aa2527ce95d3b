"""A QR factorisation whose derivatives are in full precision on a GPU, as JAX's own are not."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jdeconv._base.numerics import matmul


@jax.custom_jvp
def qr(matrix: Array) -> tuple[Array, Array]:
    """The thin factors Q and R of a tall matrix of full rank."""
    q, r = jnp.linalg.qr(matrix)
    return q, r


def _corrected(matrix: Array) -> tuple[Array, Array]:
    """The same, as fixed factors and a Cholesky correction that carries all the derivatives."""
    fixed = jax.lax.stop_gradient(matrix)
    q, r = jnp.linalg.qr(fixed)
    q += solve_triangular(r, (matrix - fixed).T, trans=1).T
    lower = jnp.linalg.cholesky(matmul(q.T, q))
    return solve_triangular(lower, q.T, lower=True).T, matmul(lower.T, r)


qr.defjvp(lambda primals, tangents: jax.jvp(_corrected, primals, tangents))
