"""Turning a table of exact covariates into columns of numbers."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jdeconv._base.containers import column, numbers
from jdeconv._base.metadata import index_of, labelled, unit_of
from jdeconv._base.pytree import Pytree, static
from jdeconv._rows.labels import categories, is_categorical, missing

#: The most columns that a table may give, after each category has had its own.
MOST_COLUMNS = 200


class Term(NamedTuple):
    """One column of the user's table. A categorical one has `levels`, the reference first."""

    name: str
    levels: tuple[Any, ...] | None
    unit: str | None

    @property
    def labels(self) -> list[str]:
        """The names of the columns that it gives, as statsmodels writes them."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[T.{level}]" for level in self.levels[1:]]

    def encoded(self, values: Any) -> list[Any]:
        """Its columns, with NaN where a value is missing."""
        if isinstance(values, Encoded):
            return values.columns
        if self.levels is None:
            array = numbers(values, self.name, self.unit)
            return [column(array if array.ndim else array[None], self.name)]
        gaps = missing(values)
        labels = np.asarray(values, object).flatten()
        labels[gaps] = None
        places = {level: place for place, level in enumerate(self.levels)} | {None: np.nan}
        try:
            # A saved fit holds labels such as dates and intervals as their text.
            codes = np.array([places[x if x in places else str(x)] for x in labels], float)
        except KeyError as error:
            raise ValueError(
                f"{self.name} has the category {error}, but the fit knows {self.levels}."
            ) from None
        return [np.where(gaps, np.nan, codes == k) for k in range(1, len(self.levels))]


class Encoded(Pytree):
    """A column that has been read already, so that its categories can pass through `vmap`."""

    term: Term = static()
    columns: list[Any]


class Terms(Pytree):
    """How a fit reads covariates. Rows hold each column less its entry of `offsets`."""

    terms: tuple[Term, ...] = static()
    #: Whether the table named its columns. If not, they are z1, z2 and so on.
    named: bool = static()
    offsets: Any = None

    @classmethod
    def of(cls, table: Any) -> Self:
        """The terms of a data frame, a dict of columns, a matrix or one column."""
        terms = tuple(
            x.term
            if isinstance(x, Encoded)
            else Term(name, categories(x, name), None)
            if is_categorical(x)
            else Term(name, None, unit_of(x))
            for name, x in columns_of(table).items()
        )
        self = cls(terms, bool(_named_columns(table)))
        if len(self.labels) > MOST_COLUMNS:
            widest = max(terms, key=lambda term: len(term.labels))
            raise ValueError(
                f"covariates gives {len(self.labels)} columns, {len(widest.labels)} of them from "
                f"{widest.name}. The limit is {MOST_COLUMNS}: drop some, or merge categories."
            )
        return self

    @property
    def labels(self) -> list[str]:
        """The name of each column of numbers."""
        return [label for term in self.terms for label in term.labels]

    def columns(self, table: Any) -> dict[str, Any]:
        """The columns of numbers by label, for many rows or one. Names are matched if given."""
        found = _named_columns(table, [term.name for term in self.terms]) if self.named else None
        given = list(found.values()) if found else _unnamed_columns(table, len(self.terms))
        if len(given) != len(self.terms):
            names = ", ".join(term.name for term in self.terms)
            raise ValueError(f"covariates has {len(given)} columns, but the fit needs: {names}.")
        return {
            label: labelled(values, index_of(x))
            for term, x in zip(self.terms, given, strict=True)
            for label, values in zip(term.labels, term.encoded(x), strict=True)
        }


def columns_of(table: Any, letter: str = "z") -> dict[str, Any]:
    """A table's columns as they are, by their names or else by this letter and a number."""
    found = _named_columns(table)
    return found or {f"{letter}{k + 1}": x for k, x in enumerate(_unnamed_columns(table))}


def _named_columns(table: Any, wanted: list[str] | None = None) -> dict[str, Any] | None:
    """The `wanted` columns, or all, of a table that names them."""
    kind, fields = type(table), getattr(getattr(table, "dtype", None), "names", None)
    if isinstance(table, Mapping) or fields:
        keys = list(fields or table)
    elif hasattr(kind, "column_names") or hasattr(kind, "columns"):
        keys = list(table.column_names if hasattr(kind, "column_names") else table.columns)
    elif wanted and (index := index_of(table)) is not None and set(wanted) <= set(map(str, index)):
        # One row of a pandas table.
        keys = list(index)
    elif isinstance(name := getattr(table, "name", None), str) and name and not wanted:
        return {name: table}
    else:
        return None
    names = {str(key): key for key in keys}
    if len(names) < len(keys):
        raise ValueError("covariates has two columns of the same name. Rename one.")
    if absent := [name for name in wanted or () if name not in names]:
        raise ValueError(f"covariates lacks the column {absent[0]!r}, which the fit was given.")
    return {name: table[names[name]] for name in wanted or names}


def _unnamed_columns(table: Any, expected: int = 1) -> list[Any]:
    """The columns of a matrix. A vector is one column, or one row if several are `expected`."""
    if hasattr(type(table), "columns") or isinstance(table, Mapping):
        return list((_named_columns(table) or {}).values())
    if isinstance(table, list | tuple) and len(table) and isinstance(table[0], list | tuple):
        return [list(x) for x in zip(*table, strict=True)]
    if isinstance(table, list | tuple) and np.ndim(table[0] if table else 0) == 0:
        return list(table) if expected > 1 else [table]
    if np.ndim(table) > 2:
        raise ValueError(f"covariates must be a table, but has shape {np.shape(table)}.")
    if np.ndim(table) == 2:
        matrix = (
            table if isinstance(table, np.ndarray | jax.Array) else numbers(table, "covariates")
        )
        return [matrix[:, k] for k in range(matrix.shape[1])]
    return list(table) if expected > 1 and np.ndim(table) else [table]
