"""Reading several fits, and their labels and colours, from what `plot` is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jdeconv._base.stacks import members, stack_shape
from jdeconv._base.status import Result
from jdeconv._workflow.frozen import thawed
from jdeconv._workflow.plot_looks import Look, literal, or_next

# A longer legend would cover the picture.
_MOST_LABELS = 20


def unpacked(given: Any, label: Any) -> tuple[Any, Any]:
    """A fit, a stack or a list of fits, and its label or labels."""
    labels = None
    if isinstance(given, Mapping):
        labels, given = list(given), list(given.values())
    elif isinstance(given, tuple) and len(given) == 2 and not _is_fit(given[0]):
        labels, given = given
    if isinstance(given, list | tuple) and given and all(map(_is_fit, given)):
        given = [thawed(fit) for fit in given]
    return thawed(given), labels if label is None else label


def is_many(label: Any) -> bool:
    return np.iterable(label) and not isinstance(label, str | bytes)


def with_looks(fits: Any, label: Any, color: Any, ax: Any) -> list[tuple[Any, Look]]:
    """Each fit that succeeded. A member of a stack may itself be a stack, of draws."""
    from matplotlib import colormaps, colors

    fits = list(members(fits)) if stack_shape(fits) else fits
    count = len(fits)
    if is_many(label):
        labels = [literal(one) * (count <= _MOST_LABELS) for one in label]
    elif label is None:
        labels = [str(k) * (count <= _MOST_LABELS and color is None) for k in range(count)]
    else:
        labels, color = [literal(label)] + [""] * (count - 1), or_next(color, ax)
    if color is None:
        # The usual cycle has ten colours.
        tints = [None] * count if count <= 10 else colormaps["viridis"](np.linspace(0, 0.9, count))
    else:
        tints = [color] * count if colors.is_color_like(color) else list(color)
    for name, values in (("label", labels), ("color", tints)):
        if len(values) != count:
            raise ValueError(f"{name} has {len(values)} entries, but there are {count} fits.")
    found = zip(fits, map(Look, labels, tints), strict=True)
    return [(fit, look) for fit, look in found if succeeded(fit)]


def succeeded(fit: Any) -> bool:
    """Whether it did, or any of a stack. Unlike `ok`, this compiles nothing."""
    return bool(np.any(fit.check.split()[0] == 0))


def _is_fit(thing: Any) -> bool:
    return isinstance(thawed(thing), Result)
