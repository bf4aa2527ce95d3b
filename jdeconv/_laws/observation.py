"""The base class of all laws of W given X."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import column, numbers, require_unit
from jdeconv._base.metadata import index_of, labelled, unit_of
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check


class Location(NamedTuple):
    """Roughly where a row puts X: within `width` of `centre`, or anywhere on one `side` of it."""

    centre: Any
    width: Any
    side: Any = 0


class Observation(Pytree):
    """The law of a measurement W given the true value X.

    A new one is a subclass that defines `log_prob`, and may declare fields. A field that is a
    column has one value a row. Set `support` if X is bounded by nature.

    >>> import jax.numpy as jnp, jdeconv as jd
    >>> class SampleVariance(jd.noise.Observation):
    ...     df: object
    ...     support = (0, jnp.inf)
    ...
    ...     def log_prob(self, w, x):
    ...         return -self.df / 2 * (w / x + jnp.log(x))
    >>> print(SampleVariance(df=[4, 9]).log_prob(1.0, 1.0))
    [-2.  -4.5]
    """

    #: The values that X can take.
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    #: The fields that may have one value a row. None stands for all of them.
    row_fields: ClassVar[tuple[str, ...] | None] = None
    #: The fields that are values of W, and so move with it.
    limits: ClassVar[tuple[str, ...]] = ()
    #: The unit of `sd` and the `limits`, if they came with one.
    _unit: str | None = static(default=None, init=False)
    #: Whether `log_prob` is linear in w and the fields, up to terms without x.
    averages: ClassVar[bool] = False

    def __post_init__(self) -> None:
        fields = self._row_fields()
        units = {
            name: value._unit if isinstance(value, Observation) else unit_of(value)
            for name, value in fields.items()
            if isinstance(value, Observation) or name in ("sd", *self.limits)
        }
        object.__setattr__(self, "_unit", next(filter(None, units.values()), None))
        for name, value in fields.items():
            require_unit(units.get(name), name, self._unit)
            if not isinstance(value, Observation):
                array = numbers(value, name, units.get(name))
                array = array if array.dtype.kind == "f" else array.astype(float)
                array = labelled(column(array, name), index_of(value)) if array.ndim else array
                object.__setattr__(self, name, array)

    def log_prob(self, w: Array, x: Array) -> Array:
        """The log density or probability of w given x. Rows run along the last axis."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(w, x).")

    def at_most(self, w: Array, x: Array) -> Array:
        """P(W ≤ w | x). Only `Censored` and `Truncated` need it."""
        raise TypeError(f"To have limits, {type(self).__name__} must define at_most(w, x).")

    def at_least(self, w: Array, x: Array) -> Array:
        """P(W ≥ w | x). A discrete W needs its own."""
        return 1 - self.at_most(w, x)

    def locate(self, w: Array) -> Location | None:
        """Each row's location, or None to have it found from `log_prob`."""
        return None

    def size(self) -> dict[str, Any]:
        """The one field that sets a row's precision, by name, if there is one. X may follow it."""
        return {}

    def selection(self, x: Array) -> Array | None:
        """The chance that a row is recorded, or None if it always is."""
        return None

    @property
    def hides(self) -> tuple[bool, bool]:
        """Whether low rows, and high ones, may go unrecorded."""
        return False, False

    def columns(self) -> dict[str, Any]:
        """The fields that have one value a row, by name. A wrapped observation's are among them."""
        found: dict[str, Any] = {}
        for name, value in self._row_fields().items():
            if isinstance(value, Observation):
                found |= {f"{name}.{key}": inner for key, inner in value.columns().items()}
            elif np.ndim(value):
                found[name] = value
        return found

    def with_columns(self, columns: dict[str, Any]) -> Self:
        """The same law for other rows, given these of its `columns`."""
        law = self
        for name, values in columns.items():
            field, _, rest = name.partition(".")
            values = getattr(law, field).with_columns({rest: values}) if rest else values
            law = law.replace(**{field: values})
        return law

    def map_columns(self, function: Callable[[Any], Any]) -> Self:
        """The same law, with a function applied to each of its `columns`."""
        return self.with_columns({name: function(x) for name, x in self.columns().items()})

    @property
    def additive(self) -> bool:
        """Whether nothing changes when W, X and the `limits` all move by the same amount."""
        return False

    @property
    def informative(self) -> Any:
        """False for a row that says nothing about X, whatever its w."""
        return True

    @property
    def valid(self) -> Any:
        """False for a row whose fields make no law."""
        return ~sum((jnp.isnan(x) for x in self.columns().values()), jnp.asarray(False))

    def possible(self, w: Array) -> Any:
        """False for a w that no X can give."""
        return True

    def checked(self, check: Check) -> Check:
        """Add any failure of the law as a whole to `check`."""
        return check

    def _row_fields(self) -> dict[str, Any]:
        fields = self.__dataclass_fields__  # type: ignore[attr-defined]
        names = vars(self) if self.row_fields is None else self.row_fields
        chosen = (name for name in names if not fields[name].metadata.get("static"))
        return {name: value for name in chosen if (value := getattr(self, name)) is not None}
