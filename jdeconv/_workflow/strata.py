"""Resampling the clusters of a survey within its strata.

Drawing n of a stratum's n clusters would shrink its variance by (n − 1) / n, which is a half for
a pair. So one cluster is left out at random, and n are drawn from the rest (Hesterberg's
bootknife). A total then has the design's variance, as under Rao and Wu's rescaling, which for a
pair is the same thing. Here the factors are whole numbers, so rows without weights can be repeated.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from jdeconv._rows.labels import sorted_labels
from jdeconv._workflow import ends
from jdeconv._workflow.chance import below, namespace
from jdeconv._workflow.resampling import Clusters, Samples, require_freedom


class Strata(NamedTuple):
    """Clusters are numbered stratum by stratum. The rows may be those of one domain alone."""

    #: That of each row.
    cluster: np.ndarray
    #: That of each cluster.
    stratum: np.ndarray
    #: Whether a refit multiplies the weights. Otherwise it repeats the rows.
    weighted: bool

    @classmethod
    def of(cls, labels: Any, clusters: Clusters, weighted: bool) -> Self:
        """A cluster's label names it only within its stratum. Without labels there is one."""
        rows, count = len(clusters.order), len(clusters.sizes)
        if labels is None:
            return cls(clusters.of_rows, np.zeros(count, int), weighted)
        names, order, starts = sorted_labels(labels, "strata", rows)
        strata = Clusters(order, starts, np.diff(starts, append=rows)).of_rows
        pairs, cluster = np.unique(strata * count + clusters.of_rows, return_inverse=True)
        if lone := names[np.bincount(pairs // count) == 1].tolist():
            raise ValueError(
                f"{len(lone)} of the {len(names)} strata have only one cluster or row, which shows "
                f"no variance: {str(lone[:5])[1:-1]}. Merge each with a similar stratum. If its "
                "cluster was certain to be chosen, label the units sampled within it as clusters. "
                "If rows were dropped to study a group, keep them, and pass `by`."
            )
        return cls(cluster, pairs // count, weighted)

    @property
    def order(self) -> np.ndarray:
        """The rows, cluster by cluster."""
        return np.argsort(self.cluster, kind="stable")

    def freedom(self, rows: Any = ...) -> int:
        """Clusters less strata, in the strata that have these rows. Each needs such a cluster."""
        present = np.unique(self.cluster[rows])
        each = np.bincount(self.stratum)[np.unique(self.stratum[present])] - 1
        return int(min(each.sum(), len(present) - 1))

    def within(self, rows: np.ndarray) -> Self:
        """A domain. Clusters where it has no rows are still drawn, so its size varies too."""
        return self._replace(cluster=self.cluster[rows])

    def samples(self, seed: Any, count: int) -> Samples:
        """The sample itself, and then `count` resamples."""
        require_freedom(self.freedom())
        xp, sizes, clusters = namespace(), np.bincount(self.stratum), len(self.stratum)
        first, size = (np.cumsum(sizes) - sizes)[self.stratum], sizes[self.stratum]
        rows, held = np.arange(len(self.cluster)), np.bincount(self.cluster, minlength=clusters)

        def draw(k: Any) -> tuple[Any, Any]:
            left_out = below(seed, (0, k, 0), sizes, len(sizes))[self.stratum]
            drawn = first + (left_out + 1 + below(seed, (0, k, 1), size - 1, clusters)) % size
            times = xp.bincount(drawn, **{"minlength" if xp is np else "length": clusters})
            times = xp.where(k == 0, 1, times)[self.cluster]
            if self.weighted:
                return rows, times
            fixed = {} if xp is np else {"total_repeat_length": len(rows)}
            return xp.repeat(rows, times, **fixed), 1

        return Samples(count + 1, draw, self.weighted or np.array_equal(held, held[first]))

    def spread(self, values: Any, level: float, present: Any) -> ends.Spread:
        count = len(values) - 1
        require_freedom(freedom := self.freedom(present))
        return ends.normal(values, 1 / (count - 1), True, ends.Student.of(level, freedom, count))
