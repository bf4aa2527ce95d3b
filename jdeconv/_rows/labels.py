"""Labels of groups, clusters and categories."""

from typing import Any

import jax
import numpy as np

from jdeconv._base.metadata import hidden_gaps, is_missing
from jdeconv._base.tracing import is_traced


def sorted_labels(given: Any, name: str, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels, the order that sorts the rows by label, and where each label starts."""
    labels = np.asarray(given)
    if labels.shape not in ((rows,), (rows, 1)) or not rows:
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs one label for each of the {rows} rows."
        )
    labels = keys = labels.ravel()
    if count := int(missing(given).sum()):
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


def is_categorical(given: Any) -> bool:
    """Whether a column holds labels: it has text, or its type says so."""
    if isinstance(given, jax.Array) or (isinstance(given, list | tuple) and is_traced(given)):
        return False
    kind = getattr(given, "dtype", getattr(given, "type", None))
    if hasattr(kind, "ordered") or hasattr(kind, "categories"):
        return True
    if getattr(kind, "kind", "O") in "biuf":
        return False
    values = np.asarray(given)
    if values.dtype == object:
        return any(isinstance(x, str | bytes) for x in values.ravel())
    return values.dtype.kind in "SUT"


def categories(given: Any, name: str) -> tuple[Any, ...]:
    """The labels that occur, in the order of the column's type, or else sorted."""
    found = set(np.asarray(given, object).ravel()[~missing(given)])
    order = _ordered_categories(given)
    if order is None and hasattr(getattr(given, "dtype", None), "ordered"):
        order = given.dtype.categories
    if order is not None:
        return tuple(label for label in np.asarray(order, object) if label in found)
    try:
        return tuple(sorted(found))
    except TypeError:
        raise ValueError(f"{name} has labels that cannot be sorted. Use one type.") from None


def missing(given: Any) -> np.ndarray:
    """Which labels are missing."""
    if (gaps := hidden_gaps(given)) is not None:
        return gaps.ravel()
    # Among strings in a list, NumPy would turn NaN into a label.
    labels = np.asarray(given, object if isinstance(given, list | tuple) else None).ravel()
    if labels.dtype == object:
        return np.array([type(x) is not str and (is_missing(x) or x != x) for x in labels], bool)
    return labels != labels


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
