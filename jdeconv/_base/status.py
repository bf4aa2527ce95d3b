"""Failures as values: a plain call raises them, and a transformed call carries them."""

import enum
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jdeconv._base import stacks
from jdeconv._base.containers import require_unit
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.tracing import concrete, is_traced, untransformed


class Status(enum.IntEnum):
    """Why a fit failed. `Status(int(fit.status))` names the code, and `fit.message` explains it."""

    OK = 0
    W_NOT_FINITE = 1
    Y_NOT_FINITE = 2
    BAD_WEIGHTS = 3
    BAD_NOISE = 4
    BAD_SMOOTHING = 5
    TOO_FEW_ROWS = 6
    CONSTANT = 7
    NOISE_TOO_LARGE = 8
    BANDWIDTH_TOO_SMALL = 9
    GRID_TOO_COARSE = 10
    OFFSET_TOO_LARGE = 11
    AT_EDGE = 12
    NOT_CONVERGED = 13
    MISMATCH = 14
    TOO_FEW_REPLICATES = 15
    BAD_SUPPORT = 16
    RIDGE_TOO_SMALL = 17
    BAD_MATRIX = 18
    INFINITE_MEAN = 19
    REFITS_FAILED = 20
    MESH_TOO_COARSE = 21
    IMPOSSIBLE = 22
    BAD_COUNTS = 23
    ALTERED = 24
    NEEDS_X64 = 25
    COVARIATES_NOT_FINITE = 26
    BAD_POINT_MASS = 27
    SD_FROM_W = 28
    SD_FOLLOWS_X = 29
    REPLICATES_NOT_FINITE = 30
    MANY_ZEROS = 31
    UNEVEN_ERRORS = 32
    TOO_FEW_PAIRS = 33
    NEGATIVE_AMOUNTS = 34
    EMPTY_OCCASION = 35
    UNEXPLAINED = 36
    OFF_SCALE = 37
    TOO_SYMMETRIC = 38
    BAD_COVARIANCE = 39
    DEGENERATE = 40
    BAD_GIVEN = 41
    BAD_RESPONSE = 42
    NO_EVENTS = 43
    COLLINEAR = 44
    SEPARATED = 45
    NOT_IDENTIFIED = 46
    BAD_COLUMN = 47
    ONE_CLUSTER = 48


_DROP = "Drop those rows, or give them weight 0."
_MESSAGES = {
    Status.OK: "ok",
    Status.W_NOT_FINITE: "w has {0:.0f} missing or non-finite values (NaN or infinity). If "
    "they are logarithms of zeros or negative values, give the raw replicates to "
    "jd.long_run_mean. If they are missing: " + _DROP,
    Status.Y_NOT_FINITE: "y has {0:.0f} missing or non-finite values (NaN or infinity). " + _DROP,
    Status.COVARIATES_NOT_FINITE: "covariates has missing or non-finite values in {0:.0f} rows. "
    + _DROP,
    Status.BAD_RESPONSE: "The response has {0:.0f} values outside its family. A binomial y and an "
    "event are 0 or 1, and a Poisson y is a count. Recode them, or choose another family.",
    Status.NO_EVENTS: "The response is constant: there are no events, or nothing but events, or "
    "every y is equal or censored. Give rows whose outcomes differ.",
    Status.COLLINEAR: "The predictors are collinear: column {0:.0f} of the covariates (0 stands "
    "for w) is constant, or a combination of the others. Drop it, or merge its categories.",
    Status.SEPARATED: "Separation: some combination of w and the covariates predicts the outcome "
    "perfectly, so a coefficient is infinite. Drop that covariate, or merge rare categories.",
    Status.NOT_IDENTIFIED: "The error is so large that the slope is not identified: given the "
    "covariates, X has about {0:.1%} of the variance of w. Check that sd is a standard "
    "deviation, or give more rows or replicates.",
    Status.ONE_CLUSTER: "All rows are in one cluster. Standard errors need two, and many are best.",
    Status.BAD_COLUMN: "offset, time, clusters or y_noise has a missing, infinite or invalid "
    "value in {0:.0f} rows. " + _DROP,
    Status.BAD_WEIGHTS: "weights has {0:.0f} negative, NaN or infinite values. "
    "Use finite weights of 0 or more.",
    Status.BAD_NOISE: "The noise has a negative or NaN sd, or another invalid parameter, in "
    "{0:.0f} rows. Use an sd of 0 or more, or give those rows weight 0.",
    Status.BAD_COVARIANCE: "cov is not symmetric and positive semi-definite in row {0:.0f}, the "
    "first of {1:.0f} such rows. Correct them, or give them weight 0. A coordinate that was not "
    "measured takes an infinite variance, not NaN.",
    Status.DEGENERATE: "The columns of w are collinear to within rounding, so X has no joint "
    "density. Drop a column, or use float64.",
    Status.BAD_GIVEN: "given has an infinite value, or a NaN that a transformation hides. Give "
    "finite values, and a constant NaN for each free variable.",
    Status.BAD_SMOOTHING: "A bandwidth, cutoff or ridge must be positive and finite, "
    "but got {0:.4g}.",
    Status.TOO_FEW_ROWS: "Too few rows: w is empty or has only {0:.0f} that count. "
    "Give at least {1:.0f} rows with a weight above zero and a finite error sd.",
    Status.CONSTANT: "w is constant: all rows are equal to {0:.6g}, so there is no spread to "
    "estimate. Give at least two distinct values.",
    Status.NOISE_TOO_LARGE: "The error variance, {0:.4g}, is not below the variance of w, "
    "{1:.4g}. Check that sd is a standard deviation, give a bandwidth, or use jd.density.",
    Status.BANDWIDTH_TOO_SMALL: "At bandwidth {0:.4g} the error's characteristic function is "
    "zero, or too small to divide by, inside the kernel's band. The smallest usable bandwidth "
    "is {1:.4g} (a cutoff is 1 / bandwidth).",
    Status.GRID_TOO_COARSE: "The grid is too coarse: the range of w is too wide for the detail "
    "asked for, or w is mostly ties. Under a transformation, or to `summarize`, pass a larger "
    "`cells`. At the limit of 262144 cells, give a larger bandwidth, or transform w.",
    Status.OFFSET_TOO_LARGE: "The offset of w, {0:.6g}, is too large for float32 to resolve "
    "detail of size {1:.3g}. Subtract the offset, or use float64 with x64 on: "
    "jax.config.update('jax_enable_x64', True).",
    Status.AT_EDGE: "The criterion has its minimum at the edge of the search, which ran from "
    "{0:.4g} to {1:.4g}. Use another selector, or give `tune` wider bounds.",
    Status.NOT_CONVERGED: "The solver did not converge. If you gave an optimizer, use the "
    "default, a better step size or more steps. Otherwise try float64, or more smoothing.",
    Status.MISMATCH: "These summaries do not match: their error laws differ. Use one law in all "
    "chunks, or one sd a row.",
    Status.TOO_FEW_REPLICATES: "Too few replicates or errors to estimate the error law: got "
    "{0:.0f}, and need {1:.0f}. Give more, use family='normal', or state the law.",
    Status.BAD_SUPPORT: "The support, from {0:.6g} to {1:.6g}, is empty or cannot explain the "
    "data. Give low < high, around the values of X.",
    Status.RIDGE_TOO_SMALL: "At ridge {0:.4g} the weights would be decided by rounding error. The "
    "smallest usable ridge is {1:.4g}. Use ridge='cv', a larger ridge, or float64.",
    Status.BAD_MATRIX: "The bandwidth matrix must be symmetric and positive definite. If it was "
    "chosen from the data, the columns of w are collinear: drop one of them.",
    Status.INFINITE_MEAN: "The error's tail is too heavy for the long-run mean of exp(X + U) to "
    "exist. Use a lighter-tailed law, or a Box-Cox power above 0.",
    Status.REFITS_FAILED: "The statistic failed on the data, or on most resamples ({0:.0f} of "
    "{1:.0f}). Use jd.density, a given bandwidth, or under a transformation a larger `cells` or "
    "`mesh`. With bias_rate=None, a classical estimator is refitted alone.",
    Status.MESH_TOO_COARSE: "The data have clusters, ties or waves that are narrower than the mesh "
    "can follow. Pass mesh=512, which a plain call does by itself.",
    Status.IMPOSSIBLE: "w has {0:.0f} impossible values: a negative or fractional count, more "
    "successes than trials, a row outside its truncation, or one that no X can give. " + _DROP,
    Status.BAD_COUNTS: "counts has {0:.0f} values that are not whole numbers of 0 or more. "
    "Pass sampling weights as `weights`.",
    Status.BAD_POINT_MASS: "point_mass must be a finite value that X can take, within its support.",
    Status.SD_FROM_W: "The sds seem to have been computed from w, so the errors are not what they "
    "say. Give the counts instead, with jd.noise.Binomial for proportions or jd.noise.Poisson for "
    "rates. For an error that is a percentage of the reading, fit log w. Or pass independent=True "
    "to take the sds as they are.",
    Status.SD_FOLLOWS_X: "X depends on the error's sd, and this estimator assumes that the two are "
    "independent, so it would follow the precise rows. Use jd.density, which allows for the "
    "dependence, or give the smoothing yourself.",
    Status.ALTERED: "The fit's arrays were changed after it was made, as by an optimiser or weight "
    "decay. Inside a model, hold jd.frozen(fit).",
    Status.NEEDS_X64: "This fit was made in float64, and its offset, {1:.6g}, is too large for "
    "float32. Subtract it and refit, or turn x64 on: jax.config.update('jax_enable_x64', True).",
    Status.REPLICATES_NOT_FINITE: "matrix has {0:.0f} non-finite values that are not gaps (NaN). "
    "If they are logarithms of zeros, give jd.long_run_mean the values before the logarithm.",
    Status.MANY_ZEROS: "{0:.0f}% of the replicates are exactly 0, which no additive error "
    "explains. Use jd.long_run_mean, which models how often as well as how much.",
    Status.UNEVEN_ERRORS: "The error changes with the level: it is {0:.1f} times as large in one "
    "outer fifth of the rows as in the other, so no one law fits. Use jd.long_run_mean.",
    Status.TOO_FEW_PAIRS: "Too few replicates: only {0:.0f} values follow another of their row, "
    "not counting zeros on a positive scale. Telling error from X takes at least {1:.0f}.",
    Status.NEGATIVE_AMOUNTS: "matrix has {0:.0f} negative values among {1:.0f} zeros. If they are "
    "codes for a missing value, make them NaN. If they stand for nothing at all, make them 0.",
    Status.EMPTY_OCCASION: "Column {0:.0f} of matrix is empty. Choose another occasion, or none.",
    Status.UNEXPLAINED: "The model cannot explain {0:.0f}% of the rows. Look at jd.plot(matrix) "
    "for codes of missing values, mixed units or many ties.",
    Status.OFF_SCALE: "matrix has {0:.0f} values at or below {1:.6g}, which the fitted model "
    "cannot give. Fit it again with those rows included.",
    Status.TOO_SYMMETRIC: "X is too near symmetric to be told from a symmetric error: the "
    "asymmetry of w is {0:.1f} standard errors, and the error's share of its variance is known to "
    "±{1:.2f}. That needs 3.5 and ±0.15. Use more rows, from_replicates, or a stated law.",
}


# The record of a success. It is not 0, so that weight decay breaks it, and it is small, so that
# the least step of an optimiser does.
_SEAL = 2.0**-30


class FailedError(ValueError):
    """A failure that lies in the values, which under a transformation would be a status."""

    status = Status.OK
    check: "Check"


class Check(Pytree):
    """The first failure of a computation: its status, and two figures for its message.

    Every result holds one that descends from the check of its rows, so it also carries their unit.
    """

    record: Array
    unit: str | None = static(default=None)

    @classmethod
    def passed(cls, rows: ArrayLike = 0, offset: ArrayLike = 0, unit: str | None = None) -> Self:
        """No failure yet. The figures are the number of rows, and any offset that needs x64."""
        return cls(_record(_SEAL, rows, offset), unit)

    @classmethod
    def joined(cls, codes: np.ndarray, figures: np.ndarray, unit: str | None) -> Self:
        """The checks that `split` gave these parts of."""
        codes = np.where(codes == 0, _SEAL, codes)[..., None]
        return cls(np.concatenate([codes, figures], -1, dtype=np.float32), unit)  # type: ignore[arg-type]

    def split(self) -> tuple[np.ndarray, np.ndarray, str | None]:
        """The status as it would be with x64 on, the figures and the unit, on the host."""
        record = np.asarray(self.record)
        return np.where(record[..., 0] == _SEAL, 0, _status(record, np)), record[..., 1:], self.unit

    def counting(self, rows: ArrayLike) -> Self:
        """This failure, or a success with this number of rows."""
        counted = _record(_SEAL, rows, self.record[2])
        return self.replace(record=jnp.where(self.record[0] == _SEAL, counted, self.record))

    def require(self, holds: ArrayLike, status: Status, a: ArrayLike = 0, b: ArrayLike = 0) -> Self:
        """Record `status`, with the figures `a` and `b`, unless `holds` or already failed."""
        failure = _record(int(status), a, b)
        return self.replace(record=jnp.where(self.ok & ~jnp.asarray(holds), failure, self.record))

    def require_positive(self, smoothing: ArrayLike) -> Self:
        """Fail unless a bandwidth, cutoff or ridge is positive and finite."""
        valid = jnp.greater(smoothing, 0) & jnp.less(smoothing, jnp.inf)
        return self.require(valid, Status.BAD_SMOOTHING, smoothing)

    def then(self, later: "Check") -> Self:
        """This failure if there is one, and otherwise the later one."""
        require_unit(later.unit, "w", self.unit)
        return self.replace(record=jnp.where(self.ok & ~later.ok, later.record, self.record))

    def only_if(self, matters: ArrayLike) -> Self:
        """This failure where it matters, and otherwise none."""
        return self.replace(record=jnp.where(matters, self.record, _record(_SEAL, 0, 0)))

    def first(self) -> Self:
        """The first failure in a stack of checks."""
        return self.replace(record=self.record[jnp.argmin(self.ok)])

    @property
    def ok(self) -> Array:
        return _is_sound(self.record)

    @property
    def status(self) -> Array:
        return _status(self.record, jnp)

    def mask(self, values: ArrayLike) -> Array:
        """The values, or NaN after a failure."""
        return jnp.where(self.ok, values, jnp.nan)

    def sealed(self, values: Array) -> Array:
        """`mask`, with a derivative in the seal: a step that trains a fit then breaks its seal."""
        values = self.mask(values)
        size = jax.lax.stop_gradient(jnp.where(jnp.isfinite(values), values, 0))
        return values + (self.record[0] - _SEAL).astype(values.dtype) * size

    def read(self) -> tuple[Status, float, float] | None:
        """The status and its figures, or None where a transformation hides them."""
        record = concrete(self.record)
        if record is None:
            return None
        code, a, b = (record := np.asarray(record)).tolist()
        return Status(0 if code == _SEAL and not b else int(_status(record, np))), a, b

    @property
    def ends_the_call(self) -> bool:
        """Whether this is a plain call's failure, so that no later step is worth compiling."""
        return untransformed() and bool(_status(np.asarray(self.record), np))

    def raise_if_failed(self, *unless_traced: Any) -> None:
        """Raise the failure, where its value is known and no transformation acts on these."""
        found = None if is_traced(unless_traced) else self.read()
        if found and found[0]:
            error = FailedError(explain(*found))
            error.status, error.check = found[0], Check(concrete(self.record))
            raise error


class Result(Pytree):
    """Something computed from data, which knows whether it failed.

    Results that are stacked, as by `jax.vmap` or `by_group`, have a `len`, and can be indexed and
    iterated. Their methods and properties give one answer a fit, along the first axis.
    """

    check: Check

    __len__ = stacks.OfStack(stacks.length)
    __getitem__ = stacks.OfStack(stacks.pick)
    __iter__ = stacks.OfStack(stacks.members)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        stacks.teach(cls)

    def __bool__(self) -> bool:
        return True

    @property
    def ok(self) -> Array:
        """True unless the computation failed, in which case its results are NaN."""
        return self.check.ok

    @property
    def status(self) -> Array:
        """A `Status` code: 0, or the cause of the failure."""
        return self.check.status

    @property
    def message(self) -> Any:
        """The cause and remedy of a failure, or "ok". An array of them for stacked results."""
        record = np.asarray(self.check.record)
        return np.frompyfunc(explain, 3, 1)(_status(record, np), record[..., 1], record[..., 2])

    def __repr__(self) -> str:
        name, record = type(self).__name__, getattr(self.check, "record", None)
        if not isinstance(record, np.ndarray | Array) or is_traced(self):
            return f"{name}(traced)"
        status = _status(np.asarray(record), np)
        if status.ndim:
            size = " × ".join(map(str, status.shape))
            title = f"{name}({size} stacked, {np.count_nonzero(status)} failed)"
            return "\n  ".join([title, *self._listing(status)])
        if status:
            return f"{name}(status={Status(int(status)).name}: {self.message})"
        return f"{name}({', '.join([*self._summary(), 'status=OK'])})"

    def _listing(self, status: np.ndarray) -> list[str]:
        """A line for each member of a stack, or for the first and last few."""

        def line(place: int) -> str:
            index = np.unravel_index(place, status.shape)
            parts = [Status(status[index]).name] if status[index] else self[index]._summary()
            return f"[{', '.join(map(str, index))}] {', '.join(parts) or 'OK'}"

        places = range(status.size)
        if len(places) <= 8:
            return list(map(line, places))
        return [*map(line, places[:3]), "...", *map(line, places[-2:])]

    def _summary(self) -> list[str]:
        rows = float(self.check.record[1])
        parts = [f"n={rows:,.0f}"] if rows else []
        for field in ("bandwidth", "cutoff", "ridge", "degree", "degrees_of_freedom"):
            if (value := getattr(self, field, None)) is not None:
                shown = np.array2string(np.asarray(value), formatter={"all": "{:.4g}".format})
                parts.append(f"{field}={' '.join(shown.split())}")
        return parts


def _record(code: float, a: ArrayLike, b: ArrayLike) -> Array:
    a, b = (jax.lax.stop_gradient(jnp.asarray(figure, jnp.float32)) for figure in (a, b))
    slot = np.arange(3)
    return jnp.where(slot == 0, code, jnp.where(slot == 1, a, b))


def _is_sound(record: Any) -> Any:
    sealed = record[..., 0] == _SEAL
    return sealed if jax.config.jax_enable_x64 else sealed & (record[..., 2] == 0)  # type: ignore[attr-defined]


def _status(record: Any, xp: Any) -> Any:
    code = record[..., 0]
    named = (code >= 1) & (code <= max(Status)) & (code == xp.floor(code))
    other = xp.where(code == _SEAL, int(Status.NEEDS_X64), int(Status.ALTERED))
    return xp.where(_is_sound(record), 0, xp.where(named, code, other)).astype(np.int32)


def explain(status: int, a: float = 0, b: float = 0) -> str:
    """The message for a status and its figures."""
    return _MESSAGES[Status(status)].format(a, b)
