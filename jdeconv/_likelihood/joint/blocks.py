"""The rows in blocks, with the rows of a block along the last axis, and their rough spread."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks, unless_empty
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._rows.vectors import Vectors

T = TypeVar("T")

#: Rows in a block: enough to outweigh the start of each kernel, and few enough to stay in cache.
BLOCK = 2048
# A row counts half in the spread at this squared distance a variable, and is far at ten times it.
_REMOTE, _REWEIGHTINGS = 25.0, 10


class Block(NamedTuple):
    """Rows of shape (d, n), their errors' covariances (d, d, n), and weights in units of rows."""

    w: Array
    cov: Array
    weights: Array

    @property
    def measured(self) -> Array:
        return jnp.stack([self.cov[j, j] != jnp.inf for j in range(len(self.w))])


class Blocks(Pytree):
    """All the blocks, along two leading axes: the devices, and the blocks on each."""

    stack: Block
    #: The effective number of rows, which is the sum of the weights.
    size: Array
    #: Whether to skip the blocks of padding, which can be most of them.
    skips: bool = static(default=False)

    @classmethod
    def of(cls, data: Vectors) -> Self:
        length, d = data.w.shape
        devices = 1 if length % data.devices else data.devices
        block = min(BLOCK, -(-length // (2 * devices)))

        def split(values: Array) -> Array:
            shape = values.shape[1:]
            widths = [(0, 0), (0, -(length // devices) % block)] + [(0, 0)] * len(shape)
            padded = jnp.pad(values.reshape(devices, -1, *shape), widths)
            return jnp.moveaxis(padded.reshape(devices, -1, block, *shape), 2, -1)

        columns = data.w, jnp.broadcast_to(data.cov, (length, d, d)), data.weights * data.size
        return cls(Block(*map(split, columns)), data.size)

    def standardised(self, centre: Array, unit: Array) -> Self:
        """The same rows as (w − centre) / unit."""
        w, cov, weights = self.stack
        w, cov = (w - centre[:, None]) / unit[:, None], cov / (unit * unit[:, None])[..., None]
        return self.replace(stack=Block(w, cov, weights))

    def fold(self, visit: Callable[[Block], T]) -> T:
        """The sum of the blocks' results. Each device adds up its own, and only the sums travel."""

        def one(stack: Block, _: Any) -> T:
            block = Block(*(values[0] for values in stack))
            return unless_empty(visit, block, block.weights) if self.skips else visit(block)

        def local(stack: Block) -> T:
            return fold_chunks(one, stack, 1)

        if len(self.stack.w) == 1:
            return local(Block(*(values[0] for values in self.stack)))
        return jax.tree.map(lambda parts: parts.sum(0), jax.vmap(local)(self.stack))


class Spread(NamedTuple):
    """The mean and covariance of W without its remote rows, and what is known of the far ones."""

    centre: Array
    cov: Array
    #: The far rows' share, and their mean squared distance a variable.
    far_share: Array
    far_square: Array


def spread_of(rows: Blocks) -> Spread:
    """Reweighted moments, which follow any linear map of the rows and ignore a few outliers."""
    d, dtype = rows.stack.w.shape[2], rows.size.dtype
    identity = np.eye(d, dtype=dtype)

    def reweighted(state: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], Spread]:
        centre, root = state

        def visit(block: Block) -> tuple[Array, ...]:
            r = jnp.where(block.measured, block.w - centre[:, None], 0)
            square = jnp.mean(matmul(root, r) ** 2, 0)
            v = block.weights / (1 + jnp.minimum(square / _REMOTE, 1e12) ** 2) / rows.size
            far = jnp.where(square > 10 * _REMOTE, block.weights, 0) / rows.size
            moments = matmul(block.measured.astype(dtype), v), matmul(r, v), matmul(r * v, r.T)
            return *moments, far.sum(), matmul(far, square)

        mass, first, second, far, far_square = rows.fold(visit)
        cov = second / jnp.sqrt(mass * mass[:, None])
        # The first step only finds the mean. An outlier can then make the covariance singular to
        # within rounding, until it has lost its weight.
        lifted = cov * (1 + 1e3 * jnp.finfo(dtype).eps * identity)
        root = jnp.where(step > 0, whitening(lifted), 0)
        centre += first / mass
        return (centre, root), Spread(centre, cov, far, far_square / jnp.where(far > 0, far, 1))

    start = jnp.zeros(d, dtype), jnp.zeros((d, d), dtype)
    steps = jax.lax.scan(reweighted, start, jnp.arange(_REWEIGHTINGS + 2))[1]
    # Where nearly all rows are tied in a variable, the few others are its whole spread.
    plain, variances = jnp.diag(steps.cov[1]), jnp.diag(steps.cov[-1])
    tied = variances < 1e-22 * plain + (8 * jnp.finfo(dtype).eps * steps.centre[-1]) ** 2
    return jax.tree.map(lambda values: jnp.where(tied.any(), values[1], values[-1]), steps)
