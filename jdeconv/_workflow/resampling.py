"""Which rows and weights each refit of `interval` sees."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jdeconv._base.pytree import Pytree, static
from jdeconv._rows.labels import sorted_labels

# The fewest rows, with a few to spare, from which an error law can still be estimated.
_HANDFUL = 24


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


def handfuls(key: Array, order: Any, count: int) -> Samples:
    """Tiny samples, half of them runs of rows in this `order`, to push a statistic to extremes."""
    return Samples(count, Partial(_handful, order, key))


def _handful(order: Array, key: Array, k: Array) -> tuple[Array, int]:
    size = max(2, min(_HANDFUL, len(order) // 4))
    drawn = jax.random.randint(jax.random.fold_in(key, k), (size,), 0, len(order))
    return order[jnp.where(k % 2, drawn, (drawn[0] + jnp.arange(size)) % len(order))], 1


def student(level: float, freedom: int) -> float:
    """The t that leaves 1 − level in both tails together."""
    # Importing this would add a tenth to the time that `import jdeconv` takes.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + level) / 2))
