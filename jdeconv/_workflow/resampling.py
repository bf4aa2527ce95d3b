"""Which rows and weights each refit of `interval` sees."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from jdeconv._rows.labels import sorted_labels
from jdeconv._workflow import ends
from jdeconv._workflow.chance import below, namespace, words

# The fewest rows, with a few to spare, from which an error law can still be estimated.
_HANDFUL = 24
# So many draws for each cluster fill a resample, but for a chance of about e^−32.
_MOST_DRAWS = 32
_CLUSTERS, _QUARTERS, _HANDFULS = range(3)


class Samples(NamedTuple):
    """`draw(k)` gives the k-th sample's row numbers, and the factor of their weights."""

    size: int
    draw: Callable[[Any], tuple[Any, Any]]
    #: Whether all have one number of rows, as a batch needs.
    alike: bool = True


class Clusters(NamedTuple):
    """The ordinary bootstrap, of rows that are drawn together."""

    #: The rows, cluster by cluster.
    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, labels: Any, rows: int) -> Self:
        """One cluster for each label, or for each row if there are no labels."""
        order = starts = np.arange(rows)
        if labels is not None:
            _, order, starts = sorted_labels(labels, "clusters", rows)
        return cls(order, starts, np.diff(starts, append=rows))

    @property
    def of_rows(self) -> np.ndarray:
        """The number of each row's cluster."""
        found = np.empty_like(self.order)
        found[self.order] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return found

    def within(self, rows: np.ndarray) -> Self:
        """What these rows have of the clusters."""
        return self.of(self.of_rows[rows], len(rows))

    def samples(self, seed: Any, count: int) -> Samples:
        """The sample itself, and then `count` resamples.

        Whole clusters are drawn with replacement. The last is cut short, to keep the number of
        rows, and the weights then make up for the number of clusters, as a total needs.
        """
        xp, rows, clusters = namespace(), len(self.order), len(self.sizes)
        require_freedom(clusters - 1)
        order, starts, sizes = map(xp.asarray, self)
        enough = min(-(-rows // int(self.sizes.min())), _MOST_DRAWS * clusters)

        def draw(k: Any) -> tuple[Any, Any]:
            slots, drawn = xp.arange(rows), below(seed, (_CLUSTERS, k), clusters, enough)
            if clusters == rows:
                return xp.where(k == 0, slots, order[drawn]), 1
            stops = xp.cumsum(sizes[drawn])
            which = xp.searchsorted(stops, slots, "right")
            drawn, left = drawn[which], stops[which] - slots
            used = which[-1] + 1 - (left[-1] - 1) / sizes[drawn[-1]]
            taken = order[starts[drawn] + sizes[drawn] - left]
            return xp.where(k == 0, slots, taken), xp.where(k == 0, 1, clusters / used)

        return Samples(count + 1, draw)

    def spread(self, values: Any, level: float, present: Any) -> ends.Spread:
        require_freedom(freedom := len(np.unique(self.of_rows[present])) - 1)
        student = ends.Student.of(level, freedom, len(values) - 1)
        return ends.percentiles(values, student)


def require_freedom(freedom: int) -> None:
    if freedom < 1:
        raise ValueError("Too few rows or clusters: an interval needs at least 2.")


def quarters(seed: Any, rows: int, count: int) -> Samples:
    """Random quarters. Each four share out the rows, so a plain mean's chance variation cancels."""
    xp, size = namespace(), rows // 4

    def draw(k: Any) -> tuple[Any, float]:
        shuffled = xp.argsort(words(seed, (_QUARTERS, k // 4), rows))
        return shuffled[k % 4 * size + xp.arange(size)], rows / size

    return Samples(count, draw)


def handfuls(seed: Any, order: Any, count: int) -> Samples:
    """Tiny samples, half of them runs of rows in this `order`, to push a statistic to extremes."""
    xp, size = namespace(), max(2, min(_HANDFUL, len(order) // 4))

    def draw(k: Any) -> tuple[Any, int]:
        drawn = below(seed, (_HANDFULS, k), len(order), size)
        places = xp.where(k % 2, drawn, (drawn[0] + xp.arange(size)) % len(order))
        return xp.asarray(order)[places], 1

    return Samples(count, draw)
