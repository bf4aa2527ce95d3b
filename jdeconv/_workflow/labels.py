"""Bringing the rows of each group or cluster together."""

from typing import Any

import numpy as np

from jdeconv._base.metadata import hidden_gaps, is_missing


def sorted_labels(given: Any, name: str, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels, the order that sorts the rows by label, and where each label starts."""
    labels = np.asarray(given)
    if labels.shape not in ((rows,), (rows, 1)) or not rows:
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs one label for each of the {rows} rows."
        )
    labels = keys = labels.ravel()
    if count := _missing(given, labels):
        raise ValueError(f"{name} has {count} missing labels. Drop those rows, or label them.")
    if (categories := _ordered_categories(given)) is not None:
        places = {label: place for place, label in enumerate(np.asarray(categories))}
        keys = np.array([places[label] for label in labels])
    if keys.dtype.kind in "iu" and int(keys.max()) - int(keys.min()) < 2**16:
        # NumPy sorts 16-bit keys in linear time.
        keys = keys.astype(np.uint16) - keys.min().astype(np.uint16)
    try:
        order = np.argsort(keys, kind="stable")
    except TypeError:
        raise ValueError(f"{name} has labels that cannot be sorted. Use one type.") from None
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return labels[order[starts]], order, starts


def _missing(given: Any, labels: np.ndarray) -> int:
    if (gaps := hidden_gaps(given)) is not None:
        return int(gaps.sum())
    if isinstance(given, list | tuple):
        # Among strings, NumPy would turn NaN into a label.
        labels = np.asarray(given, object).ravel()
    if labels.dtype == object:
        return sum(type(x) is not str and (is_missing(x) or x != x) for x in labels)
    return int(np.sum(labels != labels))


def _ordered_categories(given: Any) -> Any:
    """Those of a pandas categorical, a polars Enum or an Arrow dictionary, if it has an order."""
    kind = getattr(given, "dtype", None)
    if hasattr(kind, "pyarrow_dtype"):
        given = getattr(given, "array", given).__arrow_array__()
    elif kind is not None:
        ordered = getattr(kind, "ordered", type(kind).__name__ == "Enum")
        return kind.categories if ordered else None
    return (
        given.unique().dictionary
        if getattr(getattr(given, "type", None), "ordered", False)
        else None
    )
