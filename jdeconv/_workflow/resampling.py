"""Which rows and weights each refit of `interval` sees."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jdeconv._base.containers import column, numbers
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import is_traced
from jdeconv._workflow.labels import sorted_labels


class Samples(NamedTuple):
    """`draw(k)` gives the k-th sample's row numbers, and the factor of their weights."""

    size: int
    draw: Callable[[Array], tuple[Array, Any]]


class Clusters(Pytree):
    """Rows that are drawn together. `order` lists them cluster by cluster."""

    order: Any
    starts: Any
    sizes: Any
    #: Any this many clusters hold as many rows as the sample does.
    enough: int = static()

    @classmethod
    def of(cls, labels: Any, rows: int) -> Self:
        """One cluster for each label, or for each row if there are no labels."""
        order = starts = np.arange(rows)
        if labels is not None:
            _, order, starts = sorted_labels(labels, "clusters", rows)
        if len(starts) < 2:
            raise ValueError("Too few rows or clusters: an interval needs at least 2.")
        sizes = np.diff(starts, append=rows)
        return cls(order, starts, sizes, -(-rows // int(sizes.min())))

    @property
    def count(self) -> int:
        return len(self.sizes)

    def samples(self, key: Array, count: int) -> Samples:
        """The sample itself, and then `count` resamples."""
        return Samples(count + 1, Partial(_resample, jax.device_put(self), key))


def _resample(clusters: Clusters, key: Array, k: Array) -> tuple[Array, int]:
    """Whole clusters, drawn with replacement. The last is cut short, to keep the number of rows."""
    slots = jnp.arange(len(clusters.order))
    drawn = jax.random.randint(jax.random.fold_in(key, k), (clusters.enough,), 0, clusters.count)
    if clusters.count < len(slots):
        ends = jnp.cumsum(clusters.sizes[drawn])
        which = jnp.cumsum(jnp.zeros_like(slots).at[ends].set(1, mode="drop"))
        drawn = (clusters.starts + clusters.sizes)[drawn[which]] - (ends[which] - slots)
    return jnp.where(k == 0, slots, clusters.order[drawn]), 1


def quarters(key: Array, rows: int, count: int) -> Samples:
    """Random quarters. Each four share out the rows, so a plain mean's chance variation cancels."""
    return Samples(count, Partial(_quarter, jnp.arange(rows), key))


def _quarter(rows: Array, key: Array, k: Array) -> tuple[Array, float]:
    shuffled, size = jax.random.permutation(jax.random.fold_in(key, k // 4), rows), len(rows) // 4
    return jax.lax.dynamic_slice(shuffled, (k % 4 * size,), (size,)), len(rows) / size


class Replicates(NamedTuple):
    """A survey's replicate weights, as factors of its weights, and the scale of their variance."""

    factors: Array
    scale: Any

    @classmethod
    def of(cls, matrix: Any, weights: Any, scale: float | None) -> Self:
        matrix, weights = numbers(matrix, "replicate_weights"), column(weights, "weights")
        if matrix.ndim != 2 or len(matrix) != len(weights) or matrix.shape[1] < 2:
            raise ValueError(
                f"replicate_weights must have {len(weights)} rows and a column for each of at "
                f"least 2 replicates, but has shape {matrix.shape}."
            )
        xp: Any = jnp if is_traced(matrix, weights) else np
        if xp is np and not np.all((matrix >= 0) & (matrix < np.inf)):
            raise ValueError("replicate_weights has negative, NaN or infinite values.")
        present = weights > 0
        factors = xp.where(present, matrix.T / xp.where(present, weights, 1), 1)
        if scale is None:
            # Under any design, the squares of one row's own changes make up its variance.
            changes = xp.sum((factors - 1) ** 2)
            if xp is np and not changes > 0:
                raise ValueError("replicate_weights are all equal to weights, and show no spread.")
            scale = present.sum() / changes
        elif not scale > 0:
            raise ValueError(f"replicate_scale must be positive, but got {scale}.")
        return cls(jnp.asarray(factors), scale)

    def samples(self) -> Samples:
        """The sample itself, and then each replicate."""
        return Samples(len(self.factors) + 1, Partial(_reweighted, self.factors))


def _reweighted(factors: Array, k: Array) -> tuple[Array, Array]:
    return jnp.arange(factors.shape[1]), jnp.where(k == 0, 1, factors[k - 1])
