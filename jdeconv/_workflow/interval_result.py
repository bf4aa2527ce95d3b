"""What `interval` returns, and how it is shown."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jdeconv._base.pytree import static
from jdeconv._base.stacks import stack_shape
from jdeconv._base.status import Result
from jdeconv._base.tracing import is_traced
from jdeconv._workflow.entries import Labels, pandas_index

_PARTS = "estimate", "low", "high", "standard_error", "bias"
_MOST_LINES = 20


class _Tabulated:
    """The methods that see a stack of intervals whole, and not a member at a time."""

    def __getattribute__(self, name: str) -> Any:
        # Only arrays are stored, so that an interval passes through `jit` and into a file.
        value = super().__getattribute__(name)
        return _with_labels(self, value) if name in _PARTS and any(vars(self)["labels"]) else value

    def __iter__(self: Any) -> Iterator[Any]:
        # The result of `vmap` unpacks as its ends, like each of its members.
        if self.groups and stack_shape(self):
            return (self[i] for i in range(len(self)))
        return iter((self.low, self.high))

    def __getitem__(self: Any, index: Any) -> Any:
        # Unlike a fit's, these arrays may be NumPy's float64, which a device would round.
        places = np.arange(len(self))[index]
        return jax.tree.map(lambda leaf: leaf[places], self)

    def to_frame(self: Any) -> Any:
        """A pandas table with a row for each entry, indexed by its group, key and labels."""
        import pandas

        names, labels, values = _table(self)
        return pandas.DataFrame(values, _index(names, labels), _PARTS)

    def __repr__(self: Any) -> str:
        record = getattr(self.check, "record", None)
        if not isinstance(record, np.ndarray | jax.Array) or is_traced(self):
            return "Interval(traced)"
        (_, labels, values), level = _table(self), f"{100 * self.level:g}%"
        if stack_shape(self):
            notes = f"{self.message.size} stacked, {np.sum(self.message != 'ok')} failed"
        elif status := self.check.read()[0]:
            return f"Interval(status={status.name}: {self.message})"
        else:
            notes = f"{self.failed} of {self.refits} refits failed, status=OK"
            if labels == [(0,)]:
                estimate, low, high, _ = _figures(values[0])
                return f"Interval({estimate}, {level} from {low} to {high}, {notes})"
        return "\n".join([f"Interval({level}, {notes})", *_lines(labels, values)])


class Interval(_Tabulated, Result):
    """What `interval` returns. It unpacks as `low, high`, which have the statistic's form.

    The intervals of groups are stacked along a first axis. They have a `len`, and indexing or
    iterating them gives each group's.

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
    failed: Any
    refits: int = static()
    level: float = static()
    #: Those of pandas, for each array of the statistic.
    labels: tuple[Labels, ...] = static(default=())
    #: The place of each member among the labels in `groups`.
    group: Any = None
    groups: tuple[Any, ...] = static(default=())


def _members(found: Any) -> list[tuple[Any, ...]]:
    """The label of each member of a stack: its group, after any other axes."""
    places = list(np.ndindex(stack_shape(found)))
    if not found.groups or not stack_shape(found):
        return places
    group = np.asarray(found.group)
    return [(*place[:-1], found.groups[group[place]]) for place in places]


def _member_names(found: Any) -> tuple[Any, ...]:
    axes = len(stack_shape(found))
    return (None,) * (axes - 1) + ("group" if found.groups else None,) * bool(axes)


def _with_labels(found: Any, part: Any) -> Any:
    """Each array as the pandas object it came from. A stack's members label its first axis."""
    if is_traced(found):
        return part
    import pandas

    def one(array: Any, labels: Labels) -> Any:
        if labels is None:
            return array
        (name, *axes), array = labels, np.array(array)
        if len(axes) == 1 and not stack_shape(found):
            return pandas.Series(array, pandas_index(axes[0]), name=name)
        names, rows = _member_names(found), _members(found)
        if len(axes) == 2:
            names, rows = names + axes[0][0], [a + b for a in rows for b in _tuples(axes[0])]
        return pandas.DataFrame(
            array.reshape(len(rows), -1), _index(names, rows), pandas_index(axes[-1])
        )

    leaves, structure = jax.tree.flatten(part)
    return jax.tree.unflatten(structure, map(one, leaves, found.labels))


def _index(names: tuple[Any, ...], labels: list[tuple[Any, ...]]) -> Any:
    return pandas_index((names, tuple(labels if len(names) > 1 else (x for (x,) in labels))))


def _tuples(axis: Any) -> list[tuple[Any, ...]]:
    names, labels = axis
    return list(labels) if len(names) > 1 else [(label,) for label in labels]


def _table(found: Any) -> tuple[tuple[Any, ...], list[tuple[Any, ...]], np.ndarray]:
    """The names of the levels, the label of each entry, and a column for each of the `_PARTS`."""
    stack, parts = stack_shape(found), [vars(found)[name] for name in _PARTS]
    leaves, entries, names = jax.tree.leaves_with_path(parts[0]), [], set()
    for (path, leaf), labels in itertools.zip_longest(leaves, found.labels):
        sizes = np.shape(leaf)[len(stack) :]
        axes = labels[1:] if labels else [((None,), range(size)) for size in sizes]
        keys = tuple(getattr(x, "key", getattr(x, "idx", str(x).lstrip("."))) for x in path)
        entries += [sum(places, keys) for places in itertools.product(*map(_tuples, axes))]
        names.add(sum((axis[0] for axis in axes), (None,) * len(path)))
    depth = max(*map(len, entries), not stack)
    entries = [
        entry + ("",) * (depth - len(entry)) if entry or stack else (0,) for entry in entries
    ]
    levels = names.pop() if len(names) == 1 else ()
    members = _members(found)
    columns = [
        np.hstack([np.reshape(np.asarray(x), (len(members), -1)) for x in jax.tree.leaves(part)])
        for part in parts
    ]
    levels = _member_names(found) + (levels or (None,) * depth)
    return levels, [a + b for a in members for b in entries], np.stack(columns, -1).reshape(-1, 5)


def _figures(row: np.ndarray) -> list[str]:
    """With enough digits to tell the ends apart."""
    with np.errstate(all="ignore"):
        wanted = np.nan_to_num(np.log10(np.abs(row[0]) / (row[2] - row[1])), posinf=0) + 3
    digits = int(np.clip(wanted, 4, np.finfo(row.dtype).precision + 1))
    return [*(f"{x:.{digits}g}" for x in row[:3]), f"{row[3]:.3g}"]


def _lines(labels: list[tuple[Any, ...]], values: np.ndarray) -> list[str]:
    """A table of all entries, or of the first and last few."""
    cut = len(labels) > _MOST_LINES
    shown = [*range(5), *range(-5, 0)] if cut else range(len(labels))
    depth = len(labels[0])
    rows = [[""] * depth + list(_PARTS[:4])]
    rows += [[*map(str, labels[i]), *_figures(values[i])] for i in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join((x.ljust if k < depth else x.rjust)(widths[k]) for k, x in enumerate(row))
        for row in rows
    ]
    return [*lines[:6], f"... {len(labels) - 10} more", *lines[6:]] if cut else lines
