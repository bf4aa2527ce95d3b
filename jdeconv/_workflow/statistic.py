"""The user's function and its columns, and the trials that find how to call it."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jdeconv._base.status import FailedError
from jdeconv._base.tracing import is_traced, untransformed
from jdeconv._workflow.columns import as_arrays, as_jax, is_pandas, per_row, take
from jdeconv._workflow.entries import UNSTEADY, Entries

_OWN_COLUMN = (
    "statistic fails with one row fewer, so it seems to hold a column of its own, which would not "
    "follow the resampled rows. Pass all that has one entry a row as a column, a law with one sd a "
    "row too. The failure was: {!r}"
)
_TRACED = (
    "Under a transformation, statistic gets JAX's arrays and must use jax.numpy. For pandas or "
    "text, call interval outside the transformation."
)


class Statistic:
    """`given` is the columns and then the weights. Its labels take the order of `like`'s."""

    def __init__(
        self, function: Callable[..., Any], given: list[Any], rows: int, like: Entries | None = None
    ) -> None:
        self.function, self.given, self.rows, self.like = function, given, rows, like
        self.plain, self.renumber, self.weights = untransformed(), False, given[-1]
        # Each new number of rows compiles a jitted function again.
        self.jitted = not self.plain or isinstance(function, jax.stages.Wrapped)

    def begin(self, rows_move: bool) -> None:
        """Run it on the data. If rows are to move, none may hide in its closure."""
        if self.plain:
            self.entries = Entries.of(value := self._in_first_form_that_works())
            if self.like and self.like.matches(self.entries):
                self.entries = self.like
            if not np.isfinite(estimate := self.entries.flat(value)).all():
                raise ValueError("The statistic is NaN or infinite on the data themselves.")
        else:
            try:
                self.given = as_jax(self.given)
                self.entries = self._entries(self.rows)
            except (TypeError, AttributeError) as error:
                error.add_note(_TRACED)
                raise
        if not rows_move or self.rows <= 2:
            return
        try:
            fewer = self._entries(self.rows - 1)
        except FailedError:
            fewer = self.entries
        except Exception as error:
            raise ValueError(_OWN_COLUMN.format(error)) from error
        # A label may go with the last row, but not if there is one for every row.
        labelled = any(self.entries.labels) and self.entries.size < self.rows
        if fewer.size != self.entries.size and not labelled:
            raise ValueError(UNSTEADY)
        if any(map(is_pandas, per_row(dict(enumerate(self.given)), "").values())):
            self.renumber = self._ignores_labels(estimate)

    @property
    def present(self) -> Any:
        """An index of the rows whose weight is not known to be 0."""
        unknown = self.weights is None or is_traced(self.weights)
        return ... if unknown else np.asarray(self.weights) != 0

    def of(self, rows: Any, factor: Any, given: list[Any] | None = None) -> Any:
        """The flat entries for these rows, with their weights times a factor."""
        *columns, weights = take(given or self.given, rows, self.renumber)
        weights = None if weights is None else weights * factor
        return self.entries.flat(self._call([*columns, weights]))

    def _call(self, given: list[Any]) -> Any:
        *columns, weights = given
        return self.function(*columns, **({} if weights is None else {"weights": weights}))

    def _in_first_form_that_works(self) -> Any:
        """The statistic of the user's containers, or else of NumPy's arrays, or else of JAX's."""
        errors: list[Exception] = []
        # To `jit`, a list would be so many arguments.
        for form in (list, as_arrays, as_jax)[self.jitted :]:
            try:
                value = self._call(take(given := form(self.given), np.arange(self.rows)))
            except FailedError:
                raise
            except Exception as error:
                errors.append(error)
                # This may be the refusal of a unit, which JAX's arrays would hide.
                if form is as_arrays and isinstance(error, ValueError):
                    break
            else:
                self.given = given
                return value
        if str(errors[-1]) != str(errors[0]):
            errors[0].add_note(f"With arrays in place of the columns: {errors[-1]!r}")
        raise errors[0]

    def _ignores_labels(self, estimate: np.ndarray) -> bool:
        """Whether pandas rows may be numbered afresh, as repeated labels would multiply in a join.

        They may if that changes nothing in a subsample. They must if the statistic counts on it,
        and only then keeps its estimate when the rows are in another order.
        """

        def changes(rows: np.ndarray) -> list[np.ndarray]:
            values = np.full((2, len(estimate)), np.nan)
            for renumber in (False, True):
                with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                    value = self._call(take(self.given, rows, renumber))
                    values[int(renumber)] = self.entries.flat(value)
            return list(np.nan_to_num(np.abs(values - estimate), nan=np.inf, posinf=np.inf))

        turned = np.roll(np.arange(self.rows), self.rows // 3)
        kept, afresh = changes(turned[np.arange(self.rows) % 4 > 0])
        if np.isfinite(kept).all() and np.all(np.abs(afresh - kept) <= 0.01 * kept):
            return True
        kept, afresh = changes(turned)
        return bool(afresh.max() < 0.01 * kept.max())

    def _entries(self, rows: int) -> Entries:
        found = []

        def run(given: list[Any]) -> None:
            found.append(Entries.of(self._call(take(given, np.arange(rows)))))

        if self.jitted:
            jax.eval_shape(run, as_jax(self.given))
        else:
            run(self.given)
        return found[0]
