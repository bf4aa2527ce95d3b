"""Bootstrap intervals for any statistic of a fit."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import whole
from jdeconv._base.metadata import require_one_index
from jdeconv._base.pytree import static
from jdeconv._base.status import Result
from jdeconv._base.tracing import is_traced
from jdeconv._workflow import ends
from jdeconv._workflow.refits import Refitter, per_row
from jdeconv._workflow.resampling import Clusters, handfuls, quarters
from jdeconv._workflow.stand_in import RefusedError, Role, role
from jdeconv._workflow.surveys import Survey

_QUARTERS, _FEWEST_TO_QUARTER, _HANDFULS, _MOST_REFITS = 16, 20, 64, 100_000


class Interval(Result):
    """What `interval` returns. It unpacks as `low, high`, which have the statistic's shape.

    Attributes:
        estimate: The statistic of the data.
        low: The lower end.
        high: The upper end.
        standard_error: The standard deviation of the refits, or the survey's standard error. It
            holds no allowance for bias.
        bias: The smoothing bias that the ends allow for. It is not taken off `estimate`.
        failed: The number of refits that failed and were left out.
        refits: The number of refits in all.
        level: The probability that the interval should cover.
    """

    estimate: Any
    low: Any
    high: Any
    standard_error: Any
    bias: Any
    failed: Array
    refits: int = static()
    level: float = static()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.low, self.high))

    def _summary(self) -> list[str]:
        with np.printoptions(precision=4, threshold=6, edgeitems=2):
            estimate, low, high = (
                jax.tree.map(lambda values: str(np.asarray(values)[None])[1:-1], part)
                for part in (self.estimate, self.low, self.high)
            )
        ends = f"{100 * self.level:g}% from {low} to {high}"
        return [str(estimate), ends, f"{self.failed} of {self.refits} refits failed"]


def interval(
    statistic: Callable[..., Any],
    *columns: Any,
    key: Array | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    refits: int | None = None,
    clusters: Any = None,
    weights: Any = None,
    replicate_weights: Any = None,
    replicate_scale: Any = None,
    bias_rate: float | None = 0.5,
    batch_size: int | None = None,
) -> Interval:
    """A confidence interval for `statistic(*columns)`, from refitting it to resampled rows.

    Args:
        statistic: A function from the columns, as arrays, to a number, an array or a pytree of
            them. All that it does is repeated, so let it estimate the error law too.
        columns: Arrays or tables with one row a subject, or laws with a field for each row.
        key: The random key for the resamples.
        level: The probability that the interval should cover.
        simultaneous: Whether all entries are to be covered at once, as by a band around a curve.
        refits: The number of resamples. The default is 200, and more for a level above 0.95.
            The limit is 100,000.
        clusters: A label for each row. Rows with the same label are drawn together.
        weights: Sampling weights, which reach the statistic as its keyword `weights`.
        replicate_weights: A survey's own replicates of `weights`, one a column, to use in place
            of resampling. They may also be multipliers of `weights`.
        replicate_scale: The factor of their squared deviations: one number, or one a replicate.
            It is read from the weights of a plain jackknife, bootstrap, BRR or Fay's method.
        bias_rate: The power of 1 / n at which the smoothing bias falls, or None to allow for none.
            Unless it is None, a classical estimator's interval also holds a likelihood fit's.
        batch_size: The number of refits to vmap at once. By default, a CPU makes plain calls.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=1000)
    >>> low, high = jd.interval(lambda w: jd.density(w, jd.noise.Normal(sd=0.5)).cdf(0.0), w)
    >>> print(0.45 < low < 0.5 < high < 0.6)
    True
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
    if bias_rate is not None and not bias_rate > 0:
        raise ValueError(f"bias_rate must be positive or None, but got {bias_rate}.")
    if replicate_weights is not None and (clusters is not None or refits or weights is None):
        raise TypeError("replicate_weights needs weights, and replaces clusters and refits.")
    if replicate_weights is None and replicate_scale is not None:
        raise TypeError("replicate_scale needs replicate_weights.")
    others = {"weights": weights, "clusters": clusters, "replicate_weights": replicate_weights}
    require_one_index(per_row(columns) | others)
    study = Refitter(statistic, columns, weights, batch_size)
    draws, splits = jax.random.split(jax.random.key(0) if key is None else key)
    if replicate_weights is None:
        design: Clusters | Survey
        design, count = Clusters.of(clusters, study.rows), _count(refits, level)
    else:
        design, count = Survey.of(replicate_weights, weights, replicate_scale, level), 0

    def refitted(count: int, rate: float | None) -> ends.Ends:
        if isinstance(design, Clusters):
            values = study.refit(design.samples(draws, count))
            spread = ends.percentiles(values, ends.tail(level, design.count))
        else:
            values = study.refit(design.samples())
            spread = ends.normal(values, design.scales, design.centred, design.t, draws)
        bias = jnp.zeros_like(values[0])
        if rate is not None and study.rows >= _FEWEST_TO_QUARTER:
            smaller = study.refit(quarters(splits, study.rows, _QUARTERS))
            bias = ends.excess(smaller, values[0]) / (4**rate - 1)
        return ends.around(values, *spread, bias, level, simultaneous)

    with role(Role.FIT):
        study.begin(rows_move=replicate_weights is None or bias_rate is not None)
    try:
        with role(Role.FIT if bias_rate is None else Role.REFUSE):
            found = refitted(count, bias_rate)
    except RefusedError:
        with role(Role.FIT):
            found = refitted(count, None)
        with role(Role.GIVE_WAY):
            found = ends.widened(found, refitted(min(count, max(63, count // 4)), bias_rate))

    # An end that passes a natural bound is drawn back, unless some tiny sample passes it too.
    if is_traced(found) or ends.passes_a_bound(found):
        found = ends.bounded(found, study.probe(handfuls(splits, design.order, _HANDFULS)))

    check, *fields, _ = found
    if not is_traced(check):
        study.report(check)
    estimate, low, high, error, bias = (study.unravel(check.mask(field)) for field in fields)
    return Interval(check, estimate, low, high, error, bias, study.failed, study.made - 1, level)


def _count(refits: int | None, level: float) -> int:
    if refits is not None:
        return whole(refits, "refits", 2, _MOST_REFITS)
    if (count := max(200, round(10 / (1 - level)))) > _MOST_REFITS:
        raise ValueError(
            f"level={level} would take {count:,} refits, and its limit is 0.9999. Lower it, or "
            "give `refits`, beyond which the tails are taken to be normal."
        )
    return count
