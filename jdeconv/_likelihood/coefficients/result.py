"""What `glm` and `cox` return."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jax.scipy.linalg import block_diag

from jdeconv._base.containers import numbers, points
from jdeconv._base.isolation import evaluated
from jdeconv._base.metadata import unit_of
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import static
from jdeconv._base.stacks import is_member
from jdeconv._base.status import Check
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Points, probabilities
from jdeconv._likelihood.coefficients.families import Family
from jdeconv._likelihood.coefficients.linear import Linear
from jdeconv._likelihood.coefficients.table import Frame
from jdeconv._likelihood.histogram import Units
from jdeconv._rows.covariates import Terms


class Text(str):
    """A table that a notebook shows as it is printed."""

    def __repr__(self) -> str:
        return str(self)


class Coefficients(Curve):
    """A table of coefficients, which reads like statsmodels'. `names` gives their order."""

    _params: Array
    _covariance: Array
    _scale: Array
    #: The linear predictor is `line` at x in `units`, plus the `linear` terms.
    line: Array
    units: Units
    linear: Linear
    family: type[Family] = static()
    #: The name of the predictor that has errors.
    label: str = static(default="x")
    #: The estimate for X in the whole population, on which the correction rests.
    density: Any = None
    #: The fit that ignores the error in x.
    naive: "Coefficients | None" = None
    #: The terms of any further predictors that have errors.
    others: Linear | None = None

    @classmethod
    def of(
        cls,
        check: Check,
        family: Family,
        standard: Array,
        covariance: Array,
        scatter: Array,
        units: Units,
        frame: Frame,
        terms: Any,
    ) -> Self:
        """From the slope and the coefficients of a table's z, in standard units."""
        (origin, unit), count = family.units, len(standard)
        linear = Linear(terms, unit * matmul(standard[2:], frame.matrix), frame.means)
        change = unit * block_diag(1 / units.unit, 1, frame.matrix.T)[np.r_[1, 0, 2:count], :]
        means = frame.means + jnp.array(terms.offsets if terms else (), standard.dtype)
        change = change.at[0].add(-matmul(jnp.append(units.offset + units.home, means), change[1:]))
        params = matmul(change, standard).at[0].add(origin)
        covariance = matmul(change, matmul(covariance, change.T))
        level, first = (0, 1) if family.name == "cox" else (origin + unit * standard[1], 0)
        line = jnp.array([level, unit * standard[0]])
        table = params[first:], covariance[first:, first:], scatter * unit**2
        return cls(check, *table, line, units, linear, type(family))

    def named(self, label: str, predictors: int = 1, covariates: Any = None) -> Self:
        """The same fit with x so named, and its first few covariates taken as more predictors."""
        fit = self.replace(
            label=label, naive=self.naive and self.naive.named(label, predictors, covariates)
        )
        if predictors == 1:
            return fit
        named = covariates is not None and Terms.of(covariates).named
        others, linear = self.linear.split(predictors - 1, named)
        return fit.replace(others=others, linear=linear)

    @property
    def dtype(self) -> np.dtype:
        return self._params.dtype

    @property
    def names(self) -> list[str]:
        """The intercept, unless this is `cox`, then x, then the covariates."""
        parts = (part.terms for part in (self.others, self.linear) if part and part.terms)
        covariates = [label for terms in parts for label in terms.labels]
        return ["Intercept"] * (self.family.name != "cox") + [self.label, *covariates]

    @property
    def params(self) -> Array:
        """The coefficients."""
        return jnp.where(self.ok[..., None], self._params, jnp.nan)

    @property
    def bse(self) -> Array:
        """Their standard errors."""
        return jnp.sqrt(jnp.diagonal(self.cov_params(), axis1=-2, axis2=-1))

    @property
    def tvalues(self) -> Array:
        """Each coefficient over its standard error."""
        return self.params / self.bse

    @property
    def pvalues(self) -> Array:
        """Two-sided, from the normal law, for each coefficient being 0."""
        return 2 * special.ndtr(-jnp.abs(self.tvalues))

    @property
    def scale(self) -> Array:
        """The variance of a normal y about its mean, without `y_noise`. 1 for other families."""
        return self.check.mask(self._scale)

    def cov_params(self) -> Array:
        """The covariance of the coefficients."""
        return jnp.where(self.ok[..., None, None], self._covariance, jnp.nan)

    def conf_int(self, alpha: Any = 0.05) -> Array:
        """The ends of each coefficient's 1 − alpha interval, of shape (p, 2)."""
        half = -special.ndtri(probabilities(alpha, self, "alpha").astype(self.dtype) / 2) * self.bse
        return jnp.stack([self.params - half, self.params + half], -1)

    def predict(self, x: Any, *, covariates: Any = None, offset: Any = 0.0) -> Array:
        """E y at true values x, or for `cox` the hazard over that of the typical row.

        `covariates` is one row, or one for each x. Left out, they are held at their means.
        """
        rest = self.linear(covariates, x) + numbers(offset, "offset", unit_of(offset))
        if self.others:
            x, d = numbers(x, "x", self.check.unit), 1 + len(self.others.means)
            if x.ndim not in (1, 2) or x.shape[-1] != d:
                raise ValueError(f"x must have shape (m, {d}) or ({d},), but has shape {x.shape}.")
            x, rest = x[..., 0], rest + self.others(x.reshape(-1, d)[:, 1:], None)
        return self._predict(points(x, self.dtype, self.check.unit), rest)

    @evaluated
    def _predict(self, x: Points, rest: Any = 0) -> Array:
        predictor = self.line[0] + self.line[1] * self.units.locate(x) + rest
        return self.family.mean(predictor.astype(self.dtype))

    def to_frame(self, alpha: float = 0.05) -> Any:
        """The table of `summary`, for pandas."""
        import pandas  # type: ignore[import-untyped]

        return pandas.DataFrame(self._columns(alpha), index=self.names)

    def summary(self, alpha: float = 0.05) -> str:
        """The corrected estimates beside the naive ones, and any odds, rate or hazard ratios."""
        columns = self._columns(alpha)
        cells = [["", *self.names]] + [[k, *map("{:.4g}".format, x)] for k, x in columns.items()]
        widths = [max(map(len, column)) for column in cells]

        def block(chosen: Any) -> str:
            return "\n".join(
                "  ".join([name.ljust(widths[0])] + [cells[k][i].rjust(widths[k]) for k in chosen])
                for i, name in enumerate(cells[0])
            )

        title = f"{self.family.name.capitalize()} regression, n = {self.check.record[1]:,.0f}"
        title += f", scale = {self.scale:.4g}" * (self.family.name == "normal")
        title += f", corrected for the error in {self.label}" if self.naive else ", uncorrected"
        split = 9 if self.naive else 7
        parts = [block(k) for k in (range(1, split), range(split, len(cells))) if k]
        return Text("\n\n".join([title, *parts]))

    def _columns(self, alpha: float) -> dict[str, np.ndarray]:
        if not self.ok and not is_member(self):
            raise ValueError(f"A table needs a fit that succeeded, but got {self!r}.")
        low, high = np.asarray(self.conf_int(alpha), float).T
        ends = f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
        columns: dict[str, Any] = {"coef": self.params, "std err": self.bse, "z": self.tvalues}
        columns |= {"P>|z|": self.pvalues, ends[0]: low, ends[1]: high}
        if self.naive:
            columns |= {"naive": self.naive.params, "naive std err": self.naive.bse}
        columns = {name: np.asarray(x, float) for name, x in columns.items()}
        if ratio := self.family.ratio:
            names = {ratio: "coef", "lower": ends[0], "upper": ends[1], "naive ratio": "naive"}
            with np.errstate(over="ignore"):
                columns |= {
                    new: np.exp(columns[old]) for new, old in names.items() if old in columns
                }
        return columns

    def _summary(self) -> list[str]:
        pairs = zip(self.names, np.asarray(self._params), strict=True)
        return [*super()._summary(), *(f"{name}={value:.4g}" for name, value in pairs)]
