"""Bootstrap intervals for any statistic of a fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jdeconv._base.containers import column, whole
from jdeconv._base.lengths import reusing_lengths
from jdeconv._base.metadata import unit_of
from jdeconv._base.tracing import on_accelerator, untransformed
from jdeconv._rows.labels import sorted_labels
from jdeconv._workflow.bootstrap import Design, Method, single, stacked
from jdeconv._workflow.chance import seed_of
from jdeconv._workflow.columns import count_rows, is_pandas, take
from jdeconv._workflow.ends import Ends
from jdeconv._workflow.entries import Entries
from jdeconv._workflow.interval_result import Interval
from jdeconv._workflow.refits import Refitter
from jdeconv._workflow.resampling import Clusters
from jdeconv._workflow.statistic import Statistic
from jdeconv._workflow.strata import Strata
from jdeconv._workflow.surveys import Survey

_MOST_REFITS = 100_000
# A batch holds at most this many refits, and rows. Each refit waits for the slowest in its batch.
_BATCH, _BATCH_ROWS = 16, 2**22


def interval(
    statistic: Callable[..., Any],
    *columns: Any,
    key: Array | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    refits: int | None = None,
    by: Any = None,
    strata: Any = None,
    clusters: Any = None,
    weights: Any = None,
    replicate_weights: Any = None,
    replicate_scale: Any = None,
    bias_rate: float | None = 0.5,
    batch_size: int | None = None,
) -> Interval | tuple[np.ndarray, Interval]:
    """A confidence interval for `statistic(*columns)`, from refitting it to resampled rows.

    Args:
        statistic: Any function of the columns that gives a number, an array, a pandas object or a
            pytree of them. All that it does is repeated, so let it estimate the error law too.
        columns: Columns, tables or dicts of them with one row a subject, or laws with a field for
            each row. The statistic gets its rows in the same containers.
        key: The random key for the resamples.
        level: The probability that the interval should cover.
        simultaneous: Whether all entries are to be covered at once, as by a band around a curve.
        refits: The number of resamples. The default is 200, and more for a level above 0.95.
            The limit is 100,000.
        by: A label for each row. The result is then the sorted labels, and their intervals stacked.
        strata: A label for each row. Clusters, or else rows, are drawn within their stratum.
        clusters: A label for each row. Rows with the same label are drawn together.
        weights: Sampling weights, which reach the statistic as its keyword `weights`.
        replicate_weights: A survey's own replicates of `weights`, one a column, to use in place
            of resampling. They may also be multipliers of `weights`.
        replicate_scale: The factor of their squared deviations: one number, or one a replicate.
            It is read from the weights of a plain jackknife, bootstrap, BRR or Fay's method.
        bias_rate: The power of 1 / n at which the smoothing bias falls, or None to allow for none.
            Unless it is None, a classical estimator's interval also holds a likelihood fit's.
        batch_size: The number of refits to vmap at once, if the statistic can be traced. By
            default, a CPU makes plain calls.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=1000)
    >>> low, high = jd.interval(lambda w: jd.density(w, jd.noise.Normal(sd=0.5)).cdf(0.0), w)
    >>> print(0.45 < low < 0.5 < high < 0.6)
    True
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function of the columns, but got {statistic!r}.")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
    if bias_rate is not None and not bias_rate > 0:
        raise ValueError(f"bias_rate must be positive or None, but got {bias_rate}.")
    drawn = strata is not None or clusters is not None or refits
    if replicate_weights is not None and (drawn or weights is None):
        raise TypeError(
            "replicate_weights needs weights, and replaces strata, clusters and refits."
        )
    if replicate_weights is None and replicate_scale is not None:
        raise TypeError("replicate_scale needs replicate_weights.")
    others = {"weights": weights, "replicate_weights": replicate_weights}
    rows = count_rows(columns, others | {"by": by, "strata": strata, "clusters": clusters})

    design: Design
    if replicate_weights is not None:
        design, count = Survey.of(replicate_weights, weights, replicate_scale), 0
    else:
        design, count = Clusters.of(clusters, rows), _count(refits, level)
        # The weighted total of a group varies with its size, which must then vary too.
        if strata is not None or (by is not None and weights is not None):
            design = Strata.of(strata, design, weights is not None)

    batch = None if batch_size is None else whole(batch_size, "batch_size", 1)
    # On a CPU, plain calls are as fast as a batch. Anywhere, they spare each group a compilation.
    if not batch and (not untransformed() or (on_accelerator() and by is None)):
        batch = min(_BATCH, max(1, _BATCH_ROWS // rows))
    given = [*columns, _weights(weights, rows)]
    method = Method(seed_of(key), count, level, simultaneous, bias_rate)

    with reusing_lengths():
        if by is None:
            study = Refitter(Statistic(statistic, given, rows), batch)
            return single(method.run(study, design), study, level)

        def within(chosen: np.ndarray, like: Entries | None) -> tuple[Ends, Refitter]:
            study = Refitter(Statistic(statistic, take(given, chosen), len(chosen), like), batch)
            return method.run(study, design.within(chosen)), study

        labels, order, starts = sorted_labels(by, "by", rows)
        return labels, stacked(within, labels, np.split(order, starts[1:]), level)


def _weights(given: Any, rows: int) -> Any:
    """An array, or a Series if it was one, so that it pairs up with a table by its index."""
    if given is None:
        return None
    weights = column(given, "weights", rows, unit_of(given))
    labelled = is_pandas(given) and given.ndim == 1
    return type(given)(weights, given.index, name=given.name) if labelled else weights


def _count(refits: int | None, level: float) -> int:
    if refits is not None:
        return whole(refits, "refits", 2, _MOST_REFITS)
    if (count := max(200, round(10 / (1 - level)))) > _MOST_REFITS:
        raise ValueError(
            f"level={level} would take {count:,} refits, and its limit is 0.9999. Lower it, or "
            "give `refits`, beyond which the tails are taken to be normal."
        )
    return count
