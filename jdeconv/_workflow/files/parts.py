"""The layouts that several kinds of file share, and those that translate a value."""

import importlib.util
import json
from typing import Any

import numpy as np

from jdeconv._base.metadata import index_of, labelled
from jdeconv._base.status import Check, Status
from jdeconv._fits.spline import Spline
from jdeconv._fourier.inversion import Inverse
from jdeconv._likelihood.coefficients.linear import Linear
from jdeconv._likelihood.cubics import Cubics
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.log_density import Pieces
from jdeconv._rows.covariates import Term, Terms
from jdeconv._summary.axis import Axis
from jdeconv._workflow.files.entries import (
    Entry,
    Fields,
    Group,
    Maybe,
    Under,
    UnknownError,
    plain,
)


def same(names: str) -> dict[str, str]:
    """Fields whose entries have their names. To rename such a field, spell out its entry."""
    return {name: name for name in names.split()}


def _check(codes: np.ndarray, figures: np.ndarray, unit: str | None) -> Check:
    if unknown := set(codes.ravel().tolist()) - set(Status):
        raise UnknownError(f"the status {min(unknown)}")
    return Check.joined(codes, figures, unit)


def _terms_as_text(terms: tuple[Term, ...]) -> str:
    def label(level: Any) -> Any:
        level = level.item() if isinstance(level, np.number | np.bool_) else level
        return level if type(level) in (bool, int, float) and abs(level) < np.inf else str(level)

    def described(term: Term) -> dict[str, Any]:
        levels = None if term.levels is None else list(map(label, term.levels))
        return {"name": term.name, "levels": levels, "unit": term.unit}

    return json.dumps(list(map(described, terms)))


def _terms(text: np.ndarray) -> tuple[Term, ...]:
    return tuple(
        Term(x["name"], None if x["levels"] is None else tuple(x["levels"]), x["unit"])
        for x in json.loads(text.item())
    )


def _index_as_records(index: Any) -> np.ndarray:
    levels = [np.asarray(index.get_level_values(k)) for k in range(index.nlevels)]
    for k, level in enumerate(levels):
        if level.dtype == object and not all(isinstance(label, str) for label in level):
            raise TypeError(
                "A file holds an index of numbers, text or dates without a time zone. Make the "
                "law from .to_numpy() to save it without its index."
            )
        levels[k] = level.astype(str) if level.dtype == object else level
    return np.rec.fromarrays(levels)


def _index(records: np.ndarray) -> Any:
    # Without pandas, there is no other index with which to compare it.
    if not importlib.util.find_spec("pandas"):
        return None
    import pandas

    levels = [records[name] for name in records.dtype.names or ()]
    return pandas.MultiIndex.from_arrays(levels) if levels[1:] else pandas.Index(levels[0])


def per_row(name: str) -> Group:
    """A law's field, with the index that it may have come with."""
    index = Maybe(Entry(f"{name}/index", "V", _index, _index_as_records))
    return Group((name, index), lambda values: (values, index_of(values)), labelled)


def inverse(spline: Any) -> Fields:
    """A Fourier inverse, which may leave its spline to the fit."""
    return Fields(
        Inverse, spline=spline, band="band", edge="band_edge", edge_width="band_edge_width"
    )


UNIT = Maybe(plain("unit", str))
CHECK = Group((Entry("status", "i"), "status_figures", UNIT), Check.split, _check)
AXIS = Under(
    "axis",
    Fields(Axis, **same("offset step home anchors starts cuts seams shortened gap")),
)
SPLINE = Under(
    "spline", Fields(Spline, **same("coefficients start width"), order=plain("order", int))
)
UNITS = Under("standard", Fields(Units, offset="offset", home="home", unit="scale"))
CUBICS = Fields(Cubics, edges="edges", coefficients="cubics")
PIECES = Under("log_density", Fields(Pieces, log=CUBICS, low="low", high="high"))
_OFFSETS = Entry(
    "offsets",
    decode=lambda array: tuple(array[..., k] for k in range(array.shape[-1])),
    encode=lambda offsets: np.moveaxis(np.array(offsets), 0, -1),
)
TERMS = Maybe(
    Under(
        "covariates",
        Fields(
            Terms,
            terms=Entry("terms", "U", _terms, _terms_as_text),
            named=plain("named", bool),
            offsets=Maybe(_OFFSETS),
        ),
    )
)
LINEAR = Fields(Linear, coefficients=Maybe("slopes"), means=Maybe("means"), terms=TERMS)
