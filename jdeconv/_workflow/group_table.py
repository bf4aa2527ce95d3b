"""An estimator's arguments for a long table, from which those of any groups are taken."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jdeconv._base.containers import column, numbers, padded_size, require_unit, working_dtype
from jdeconv._base.metadata import require_one_index, unit_of
from jdeconv._base.numerics import power_of_two
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.coefficients.columns import cluster_codes
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._rows.covariates import Encoded, Terms, columns_of
from jdeconv._rows.labels import sorted_labels

#: The keywords that have one value a row.
_PER_ROW = "y", "time", "event", "weights", "counts", "offset", "clusters", "covariates"
# Padding this many rows in all takes less time than compiling for one more length.
_SPARE_ROWS = 2**18


class Call(NamedTuple):
    """All of a call that `jit` specialises on."""

    estimator: Callable[..., Any]
    positional: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]

    def given(self, **options: Any) -> "Call":
        """The same call with more options."""
        return self._replace(options=tuple((dict(self.options) | options).items()))

    def __call__(self, rows: dict[str, Any], shared: dict[str, Any]) -> Any:
        """Fit one group. A law is shared, and its fields are among the rows."""
        given = shared | {
            name: shared[name].with_columns(x) if name in shared else x for name, x in rows.items()
        }
        if "covariates" in given:
            given["covariates"] = {x.term.name: x for x in given["covariates"]}
        columns = [given.pop(name) for name in self.positional]
        return self.estimator(*columns, **given, **dict(self.options))


class Table:
    """The arguments on the host, without units or indexes, and with each group's rows together."""

    def __init__(self, columns: tuple[Any, ...], groups: Any, keywords: dict[str, Any]) -> None:
        self.positional = tuple(["w", "y", "column 3", "column 4"][: len(columns)])
        given = dict(zip(self.positional, columns, strict=True)) | keywords
        self.unit, self.names = unit_of(columns[0]), _names(columns[0])
        self.count = len(np.atleast_1d(w := numbers(columns[0], "w", self.unit)))
        self.dtype, self.is_matrix = working_dtype(w), w.shape[1:] not in ((), (1,))
        self.shared: dict[str, Any] = {}
        self.options: dict[str, Any] = {}
        self._indexed, self._named = {"groups": groups}, True
        rows: dict[str, Any] = {}
        for name, x in given.items():
            if isinstance(x, Observation):
                unit = unit_of(given.get("y")) if name == "y_noise" else self.unit
                rows[name] = self._law(name, x, unit)
            elif name in (*self.positional[1:], "noise") and isinstance(x, Pytree | float | None):
                # glm takes a fit, or nothing, in place of a law. Other estimators say why not.
                self.shared[name] = x
            elif name in self.positional or (name in _PER_ROW and x is not None):
                rows[name] = self._covariates(x) if name == "covariates" else self._column(name, x)
            elif name not in _PER_ROW:
                x = _bare(x, name, self.unit)
                (self.shared if isinstance(x, np.ndarray | jax.Array) else self.options)[name] = x
        require_one_index(self._indexed)
        self.labels, order, self.starts = sorted_labels(groups, "groups", self.count)
        self.sizes = np.diff(self.starts, append=self.count)
        self.rows = jax.tree.map(lambda x: np.asarray(x)[order], rows)
        times = self.rows.get("counts", 1) * (self.rows.get("weights", 1) != 0)
        self.present = np.add.reduceat(np.ones(self.count) * times, self.starts)

    @functools.cached_property
    def needs_offsets(self) -> bool:
        """Whether rounding would spoil a column. Only a plain call first takes out its offset."""
        eps = np.finfo(self.dtype).eps
        wider = (x for x in jax.tree.leaves(self.rows) if x.itemsize > self.dtype.itemsize)
        some = (np.ma.masked_invalid(x[:: 1 + len(x) // 10_000]) for x in wider)
        return any(
            np.ma.any((np.ma.ptp(x, 0) > 0) & (eps * abs(x.mean(0)) > 1e-3 * x.std(0)))
            for x in some
        )

    def lengths(self, chosen: np.ndarray, equal: bool = False) -> np.ndarray:
        """The length to which each group is padded."""
        longest = max(256, power_of_two(self.sizes.max()))
        sizes, places = np.unique(self.sizes[chosen], return_inverse=True)
        lengths = np.minimum([padded_size(size) for size in sizes], longest)[places]
        kept = lengths.max()
        for length in np.unique(lengths)[::-1]:
            if equal or np.sum(lengths == length) * (kept - length) <= _SPARE_ROWS:
                lengths[lengths == length] = kept
            else:
                kept = length
        return lengths

    def padded(self, chosen: Any, length: int) -> dict[str, Any]:
        """The rows of one group or of several. The last is repeated, with weight 0."""
        within, sizes = np.arange(length), self.sizes[chosen, None]
        index = self.starts[chosen, None] + np.minimum(within, sizes - 1)
        rows = jax.tree.map(lambda values: values.take(index, 0), self.rows)
        return rows | {"weights": np.where(within < sizes, rows.get("weights", np.float32(1)), 0)}

    def described(self, part: Any) -> Any:
        """Fits with the unit and names that their columns had."""
        if isinstance(part, Check):
            return part.replace(unit=self.unit)
        if isinstance(part, Terms):
            return part.replace(named=part.named and self._named)
        if isinstance(part, Coefficients) and self.names:
            part = part.replace(label=self.names[0])
            if others := part.others:
                pairs = zip(others.terms.terms, self.names[1:], strict=True)  # type: ignore[union-attr]
                terms = others.terms.replace(terms=tuple(t._replace(name=x) for t, x in pairs))  # type: ignore[union-attr]
                part = part.replace(others=others.replace(terms=terms))
        if not isinstance(part, Pytree):
            return part
        return part.replace(**{name: self.described(x) for name, x in vars(part).items()})

    def _column(self, name: str, values: Any) -> Any:
        self._indexed[name] = values
        if name == "clusters":
            values = cluster_codes(values)
        unit = None if name == "counts" else unit_of(values)
        array = numbers(values, name, unit)
        if name != "w" or not self.is_matrix:
            array = column(array, name, self.count)
        return array if array.dtype.kind == "f" else array.astype(float)

    def _law(self, name: str, law: Observation, unit: str | None) -> dict[str, Any]:
        require_unit(law._unit, "The noise", unit)
        fields = law.columns()
        if isinstance(law, MultivariateNormal):
            fields = fields if law.cov.ndim == 3 else {}
        for key, values in fields.items():
            if len(values) != self.count:
                raise ValueError(f"{key} has length {len(values)}, but w has length {self.count}.")
        self._indexed |= {f"{key} of the law": x for key, x in fields.items()}
        self.shared[name] = law.with_columns(dict.fromkeys(fields)).replace(_unit=None)
        return fields

    def _covariates(self, table: Any) -> tuple[Encoded, ...]:
        """Read once, so that all groups have the same categories."""
        terms = Terms.of(table)
        self._named, columns = terms.named, terms.columns(table)
        return tuple(
            Encoded(term, [self._column(f"covariate {k}", columns[k]) for k in term.labels])
            for term in terms.terms
        )


def _names(w: Any) -> list[str]:
    """The names of w's columns, if it has any."""
    if hasattr(type(w), "columns"):
        return list(columns_of(w))
    return [name] if isinstance(name := getattr(w, "name", None), str) and name else []


def _bare(option: Any, name: str, unit: str | None) -> Any:
    """An option without its unit, which `jit` would drop unchecked."""
    if type(option) in (list, tuple):
        return tuple(_bare(item, name, unit) for item in option)
    return numbers(option, name, unit).tolist() if unit_of(option) else option
