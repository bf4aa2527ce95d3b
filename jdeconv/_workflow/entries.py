"""What a statistic returns, as one row of numbers, and back."""

import itertools
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jdeconv._base.containers import numbers, working_dtype
from jdeconv._base.metadata import unit_of
from jdeconv._base.tracing import untransformed
from jdeconv._workflow.chance import namespace
from jdeconv._workflow.columns import is_pandas

#: The names of a pandas axis's levels, and its labels.
Axis = tuple[tuple[Any, ...], tuple[Any, ...]]
#: None for an array. For a Series or a DataFrame, its name and then each axis.
Labels = tuple[Any, ...] | None

UNSTEADY = (
    "statistic must return the same number of values, at least one, for any number of rows. "
    "Evaluate the fit at fixed points."
)


class Entries(NamedTuple):
    """The form of the statistic of the data, which every refit must share."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    labels: tuple[Labels, ...]
    dtype: np.dtype
    on_device: bool

    @classmethod
    def of(cls, value: Any) -> Self:
        leaves, structure = jax.tree.flatten(value)
        arrays = list(map(_numbers, leaves))
        if not any(array.size for array in arrays):
            raise ValueError(UNSTEADY)
        shapes, labels = tuple(array.shape for array in arrays), tuple(map(_labels, leaves))
        on_device = not untransformed() or all(isinstance(x, jax.Array) for x in arrays)
        dtype = np.result_type(*map(working_dtype, arrays))
        if not on_device:
            # NumPy's own numbers keep their digits, though x64 be off.
            dtype = np.result_type(dtype, *(x.dtype for x in arrays if isinstance(x, np.ndarray)))
        return cls(structure, shapes, labels, dtype, on_device)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def matches(self, other: Self) -> bool:
        """Whether the entries stand for the same things, though labels come in another order."""
        axes = [[x and [set(axis[1]) for axis in x[1:]] for x in y.labels] for y in (self, other)]
        return self[:2] == other[:2] and axes[0] == axes[1]

    def flat(self, value: Any) -> Any:
        """A refit's entries. Labelled ones are matched by label, and NaN where one is missing."""
        leaves, structure = jax.tree.flatten(value)
        if structure != self.structure:
            raise ValueError(
                f"statistic must keep the form {self.structure}, but gave {structure}."
            )
        arrays = [_numbers(_aligned(*pair)) for pair in zip(leaves, self.labels, strict=True)]
        if tuple(array.shape for array in arrays) != self.shapes:
            raise ValueError(UNSTEADY)
        xp = namespace()
        dtype = self.dtype if xp is np else jax.dtypes.canonicalize_dtype(self.dtype)
        return xp.concatenate([xp.asarray(array, dtype).ravel() for array in arrays])

    def tree(self, flat: Any) -> Any:
        """Such entries, along the last axis, as arrays in the statistic's own structure."""
        flat, stops = flat.astype(self.dtype), itertools.accumulate(map(math.prod, self.shapes))
        leaves = [
            flat[..., stop - math.prod(shape) : stop].reshape(flat.shape[:-1] + shape)[()]
            for stop, shape in zip(stops, self.shapes, strict=True)
        ]
        return self.structure.unflatten(jax.device_put(leaves) if self.on_device else leaves)


def pandas_index(axis: Axis) -> Any:
    """The index that has these names and labels."""
    import pandas

    names, labels = axis
    if len(names) > 1:
        return pandas.MultiIndex.from_tuples(labels, names=names)
    return pandas.Index(labels, name=names[0], tupleize_cols=False)


def _numbers(leaf: Any) -> Any:
    return numbers(leaf, "The statistic", unit_of(leaf))


def _labels(leaf: Any) -> Labels:
    if not is_pandas(leaf):
        return None
    axes = ((tuple(axis.names), tuple(axis.tolist())) for axis in leaf.axes)
    return (leaf.name if leaf.ndim == 1 else None, *axes)


def _aligned(leaf: Any, labels: Labels) -> Any:
    """Labels can come in another order, as from `value_counts`, or be absent from a resample."""
    if labels is None or not is_pandas(leaf):
        return leaf
    for i, (found, wanted) in enumerate(zip(leaf.axes, labels[1:], strict=True)):
        if tuple(found.tolist()) != wanted[1]:
            leaf = leaf.reindex(pandas_index(wanted), axis=i)
    return leaf
