"""Stacking the fits of groups, whose arrays need not all be of one size."""

from typing import Any

import jax
import numpy as np

from jdeconv._base.status import Check
from jdeconv._likelihood.uncertainty import Population

# The fields with an entry a row, a component or an island, and further entries that change nothing:
# of weight 0, or beyond every cut. None repeats the first, since each must still make sense.
_FILLS = dict.fromkeys(("weights", "components", "probabilities", "centres", "shortened"), 0.0) | {
    "cuts": np.inf,
    "seams": np.inf,
    **dict.fromkeys(("component_covs", "anchors", "starts")),
}


def form(fit: Any, stacked: bool = False) -> Any:
    """What fits must share to be stacked. A trend that is absent is the same as one of zeros."""
    leaves, structure = jax.tree.flatten_with_path(
        fit, lambda x: x is None or type(x) is Population
    )
    shapes = (
        () if _is_ragged(path) or _names(path)[-1] == "population" else np.shape(leaf)[stacked:]
        for path, leaf in leaves
    )
    return structure, *shapes


def size(fit: Any) -> int:
    """The number of values in the parts that cannot be padded."""
    return sum(np.prod(shape) for shape in form(fit)[1:])


def stack(parts: list[tuple[Any, Any]], count: int) -> Any:
    """One stack on the host, from shorter ones of one `form`, each with its members' places."""
    found = [(places, dict(jax.tree.leaves_with_path(fits))) for places, fits in parts]
    fullest = max(range(len(found)), key=lambda k: len(found[k][1]))

    def joined(path: Any, example: Any) -> np.ndarray:
        pieces = [(at, np.asarray(leaves[path])) for at, leaves in found if path in leaves]
        shape = tuple(map(max, zip(*(piece.shape[1:] for _, piece in pieces), strict=True)))
        fill = _FILLS.get(_names(path)[-1], 0)
        whole = np.full((count, *shape), fill or 0, example.dtype)
        for places, piece in pieces:
            if fill is None:
                whole[places] = piece[: len(places), :1]
            index: Any = places, *map(slice, piece.shape[1:])
            whole[index] = piece[: len(places)]
        return whole

    return jax.tree.map_with_path(joined, parts[fullest][1])


def failed(like: Any, check: Check) -> Any:
    """A fit of this form with this failure, and NaN for its numbers."""

    def spoilt(leaf: Any) -> Any:
        if isinstance(leaf, Check):
            return leaf.replace(record=check.record)
        return np.full(leaf.shape, np.nan if leaf.dtype.kind in "fc" else 0, leaf.dtype)

    return jax.tree.map(spoilt, like, is_leaf=lambda leaf: isinstance(leaf, Check))


def _names(path: Any) -> list[str]:
    return [getattr(key, "name", "") for key in path]


def _is_ragged(path: Any) -> bool:
    names = _names(path)
    return bool(_FILLS.keys() & {names[0], names[-1]})
