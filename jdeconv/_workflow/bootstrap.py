"""The refits that an interval takes, and their outcome for one sample or for each group."""

import collections
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.status import Check, Status, explain
from jdeconv._base.tracing import is_traced, untransformed
from jdeconv._workflow import ends
from jdeconv._workflow.chance import namespace
from jdeconv._workflow.ends import Ends
from jdeconv._workflow.entries import Entries
from jdeconv._workflow.interval_result import Interval
from jdeconv._workflow.refits import Refitter, progress
from jdeconv._workflow.resampling import Clusters, handfuls, quarters
from jdeconv._workflow.stand_in import Refused, Role, refusing, role
from jdeconv._workflow.strata import Strata
from jdeconv._workflow.surveys import Survey

_QUARTERS, _FEWEST_TO_QUARTER, _HANDFULS = 16, 20, 64

Design = Clusters | Strata | Survey


class Method(NamedTuple):
    """The options that turn refits into ends."""

    seed: Any
    refits: int
    level: float
    simultaneous: bool
    bias_rate: float | None

    def run(self, study: Refitter, design: Design) -> Ends:
        rate, reweighted = self.bias_rate, getattr(design, "weighted", False)
        with role(Role.FIT):
            study.statistic.begin(rows_move=rate is not None or not reweighted)
        try:
            with role(Role.FIT) if rate is None else refusing():
                found = self._refitted(study, design, self.refits, rate)
        except Refused:
            with role(Role.FIT):
                found = self._refitted(study, design, self.refits, None)
            with role(Role.GIVE_WAY):
                fewer = min(self.refits, max(63, self.refits // 4))
                found = ends.widened(found, self._refitted(study, design, fewer, rate))
        # An end that passes a natural bound is drawn back, unless some tiny sample passes it too.
        if not untransformed() or ends.passes_a_bound(found):
            found = ends.bounded(found, study.probe(handfuls(self.seed, design.order, _HANDFULS)))
        return found

    def _refitted(self, study: Refitter, design: Design, count: int, rate: float | None) -> Ends:
        values = study.refit(design.samples(self.seed, count))
        spread = design.spread(values, self.level, study.statistic.present)
        bias = np.zeros(values.shape[1], values.dtype)
        if rate is not None and study.statistic.rows >= _FEWEST_TO_QUARTER:
            smaller = study.refit(quarters(self.seed, study.statistic.rows, _QUARTERS))
            if untransformed() and isinstance(design, Strata) and design.weighted:
                _require_use_of_weights(values, smaller)
            bias = ends.excess(smaller, values[0]) / (4**rate - 1)
        return ends.around(values, ends.banded(spread) if self.simultaneous else spread, bias)


def single(found: Ends, study: Refitter, level: float) -> Interval:
    """A plain call raises if too many refits failed, and warns if any did."""
    _require_sound(found, study)
    _warn_of_refits([study])
    return _interval(found, study.statistic.entries, study.failed, study.made - 1, level)


def stacked(
    within: Callable[[np.ndarray, Entries | None], tuple[Ends, Refitter]],
    labels: np.ndarray,
    groups: list[np.ndarray],
    level: float,
) -> Interval:
    """The intervals `within` these groups of rows. A group that fails does so alone."""
    found: dict[int, Ends] = {}
    studies: dict[int, Refitter] = {}
    errors: dict[int, Exception] = {}
    entries = None
    # The largest goes first, so that the others can be padded to its programs.
    for i in progress(sorted(range(len(groups)), key=lambda i: -len(groups[i])), "group"):
        try:
            outcome, study = within(groups[i], entries)
            _require_sound(outcome, study)
            found[i], studies[i] = outcome, study
            entries = entries or study.statistic.entries
        except Exception as error:
            errors[i] = error
    if entries is None:
        raise next(iter(errors.values()))
    # As Python's own objects, dates in nanoseconds would be integers.
    names = tuple(labels if labels.dtype.kind in "mM" else labels.tolist())
    first, refits = next(iter(found)), max(study.made for study in studies.values()) - 1
    for i, study in studies.items():
        if not entries.matches(study.statistic.entries):
            raise ValueError(
                f"statistic must give the same entries in every group, but {names[first]!r} and "
                f"{names[i]!r} differ in shape or labels. Evaluate at fixed points, or reindex."
            )
    if errors:
        causes = " ".join(f"{names[i]!r}: {errors[i]}" for i in sorted(errors)[:3])
        count = f"{len(errors)} of {len(groups)} groups failed"
        warnings.warn(f"{count}, and their results are NaN. {causes}", stacklevel=4)
    _warn_of_refits(list(studies.values()))
    xp, everyone = namespace(), range(len(groups))
    members = [found.get(i, found[first]._replace(sound=False)) for i in everyone]
    failed = xp.asarray([studies[i].failed if i in found else refits for i in everyone], np.int32)
    stack = jax.tree.map(lambda *parts: xp.stack(parts), *members)
    result = _interval(stack, entries, failed, refits, level)
    return result.replace(group=np.array(everyone, np.int32), groups=names)


def _interval(found: Ends, entries: Entries, failed: Any, refits: int, level: float) -> Interval:
    xp, (sound, *parts, _) = namespace(), found
    estimate, low, high, error, bias = (
        entries.tree(xp.where(sound[..., None], part, np.nan)) for part in parts
    )
    check, labels = _check(sound, failed, refits), entries.labels * any(entries.labels)
    return Interval(check, estimate, low, high, error, bias, failed, refits, level, labels)


@jax.jit
def _check(sound: Any, failed: Any, refits: Any) -> Check:
    def record(sound: Any, failed: Any) -> Any:
        return Check.passed().require(sound, Status.REFITS_FAILED, failed, refits).record

    return Check(jnp.vectorize(record, signature="(),()->(k)")(sound, failed))


def _require_sound(found: Ends, study: Refitter) -> None:
    if not is_traced(found, study.failed) and not found.sound:
        message = explain(Status.REFITS_FAILED, study.failed, study.made - 1)
        raise ValueError(f"{message} {_commonest(study.causes)}")


def _require_use_of_weights(reweighted: np.ndarray, smaller: np.ndarray) -> None:
    if np.all(reweighted == reweighted[0]) and np.any(np.abs(smaller - reweighted[0]) > 0):
        raise ValueError(
            "statistic changes with the rows, but not with their weights. With `by` or `strata`, "
            "a refit changes only those, so use the keyword `weights` in every step."
        )


def _warn_of_refits(studies: list[Refitter]) -> None:
    if not is_traced(failed := sum(study.failed for study in studies)) and failed:
        count = f"{failed} of {sum(study.made - 1 for study in studies)} refits failed"
        causes = _commonest(sum((study.causes for study in studies), collections.Counter()))
        warnings.warn(f"{count}, and the interval rests on the others. {causes}", stacklevel=5)


def _commonest(causes: collections.Counter[str]) -> str:
    return " ".join(f"{count} times: {cause}" for cause, count in causes.most_common(3))
