"""The response's factor in a row's likelihood, p(y | x, z). Nothing here knows the error in x.

θ starts with the slope, the intercept and the covariates' coefficients, all in standard units.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check, Status
from jdeconv._likelihood.coefficients.points import Hint
from jdeconv._likelihood.coefficients.table import Table

# Less leaves a logistic slope from 500 rows with reliability 0.5 far noisier than regression
# calibration's. More biases it enough for its interval to fall short.
_CAUTION = 5.0


class Family(Pytree):
    """A law of y that depends on θ through a few `indices` in each row.

    A table's `outcome` has the columns y and offset, and any others that the family needs.
    """

    name: ClassVar[str]
    #: What the exponential of a coefficient is called.
    ratio: ClassVar[str | None] = None

    def prepared(self, table: Table, y_offset: Array, check: Check) -> tuple[Self, Table, Check]:
        """The family and the table ready for a fit, and the check of y."""
        y = table.outcome["y"] + y_offset
        count = jnp.sum((table.weights > 0) & ~self.possible(y))
        check = check.require(count == 0, Status.BAD_RESPONSE, count)
        table = table.replace(outcome=table.outcome | {"y": y})
        return self, table, check.require(self.events(table) > 0, Status.NO_EVENTS)

    def possible(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def events(self, table: Table) -> Array:
        """About the information that a row has on the intercept."""
        return table.mean(table.outcome["y"])

    def start(self, table: Table) -> Array:
        """A θ with no slopes."""
        return jnp.zeros(1 + table.z.shape[1], table.z.dtype)

    def indices(self, theta: Array, rows: Table) -> list[Array]:
        """The slope, the rest of the linear predictor, and any others."""
        level = matmul(rows.z, theta[1 : 1 + rows.z.shape[1]]) + rows.outcome["offset"]
        return [jnp.broadcast_to(theta[0], level.shape), level]

    def log_prob(self, outcome: Any, x: Array, *indices: Array) -> Array:
        """log p(y | x, z), with points along the first axis."""
        raise NotImplementedError

    def averaged(self, outcome: Any, x: Array, log: Array, *indices: Array) -> Array:
        """A row's term, where X is at the points x with these `log` probabilities."""
        return jax.nn.logsumexp(log + self.log_prob(outcome, x, *indices), 0)

    def outside(self, theta: Array, rows: Table) -> Array:
        """Any term of a row's log-likelihood that does not depend on x."""
        return jnp.zeros_like(rows.weights)

    def hint(self, outcome: Any, *indices: Array) -> Hint:
        """Where the factor puts x, if it can be narrow."""
        return Hint()

    def penalty(self, theta: Array, blur: Array) -> Array:
        """Minus the log prior, where X given w has about the variance `blur`."""
        return jnp.zeros_like(blur)

    @property
    def by_means(self) -> bool:
        """Whether only the mean of y is modelled, so that y says nothing about the law of X."""
        return False

    @property
    def units(self) -> tuple[Any, Any]:
        """The origin and unit of the linear predictor."""
        return 0.0, 1.0

    @staticmethod
    def mean(predictor: Array) -> Array:
        """E y, from the linear predictor in the data's units."""
        return jnp.exp(predictor)


class Binomial(Family):
    """P(y = 1) = 1 / (1 + exp(−η))."""

    name: ClassVar[str] = "binomial"
    ratio: ClassVar[str] = "odds ratio"

    def events(self, table: Table) -> Array:
        return table.mean(table.outcome["y"]) * table.mean(1 - table.outcome["y"])

    def start(self, table: Table) -> Array:
        level = special.logit(table.mean(table.outcome["y"])) - table.mean(table.outcome["offset"])
        return super().start(table).at[1].set(level)

    def log_prob(self, outcome: Any, x: Array, *indices: Array) -> Array:
        slope, level = indices
        # The derivatives of this form cost a third of those of `log_sigmoid`.
        against = (1 - 2 * outcome["y"]) * (level + slope * x)
        return -jnp.where(against > 20, against, jnp.log1p(jnp.exp(jnp.minimum(against, 21))))

    def penalty(self, theta: Array, blur: Array) -> Array:
        """Given w, the slope is flatter by about √(1 + slope² blur / 2.9), and so has a ceiling.

        Near it, chance alone would make the maximum far too steep. With no error this term is 0.
        """
        return _CAUTION * jnp.log1p(theta[0] ** 2 * blur / 2.9)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor)


class Poisson(Family):
    """y is Poisson with mean exp(η)."""

    name: ClassVar[str] = "poisson"
    ratio: ClassVar[str] = "rate ratio"

    def possible(self, y: Array) -> Array:
        return (y >= 0) & (y % 1 == 0)

    def start(self, table: Table) -> Array:
        exposure = jax.nn.logsumexp(table.outcome["offset"], b=table.weights / table.size)
        return super().start(table).at[1].set(jnp.log(self.events(table)) - exposure)

    def log_prob(self, outcome: Any, x: Array, *indices: Array) -> Array:
        (slope, level), y = indices, outcome["y"]
        # Measured from log y, the terms of a large count do not cancel.
        count = jnp.maximum(y, 1)
        excess = level - jnp.log(count) + slope * x
        return y * excess - count * jnp.expm1(jnp.minimum(excess, 25))

    @property
    def by_means(self) -> bool:
        return True


class Normal(Family):
    """y is normal about η, with variance exp(θ[-1]) plus the column `variance`.

    Where the column `side` is −1 or 1, y is only known to be below or above its value.
    """

    name: ClassVar[str] = "normal"
    origin: Any = 0.0
    unit: Any = 1.0
    #: The typical known variance of a y.
    known: Any = 0.0
    censored: bool = static(default=False)

    def prepared(self, table: Table, y_offset: Array, check: Check) -> tuple[Self, Table, Check]:
        outcome = table.outcome
        y = outcome["y"] - outcome["offset"]
        # A row with a large error of its own should not set the scale.
        top = jax.lax.stop_gradient(jnp.abs(y - y[0]).max())
        trust = 1 / (1 + jnp.minimum(outcome["sd"] / top, 1e6) ** 2 * table.size)
        trusted = table.replace(weights=table.weights * trust)
        origin = jax.lax.stop_gradient(trusted.mean(y))
        unit = top * jax.lax.stop_gradient(jnp.sqrt(trusted.mean(((y - origin) / top) ** 2)))
        variance = (jnp.minimum(outcome["sd"], 1e6 * unit) / unit) ** 2
        outcome |= {"y": (y - origin) / unit, "offset": jnp.zeros_like(y), "variance": variance}
        check = check.require((top > 0) & jnp.any(outcome["side"] == 0), Status.NO_EVENTS)
        known = table.mean(variance / (1 + variance))
        family = self.replace(origin=origin + y_offset, unit=unit, known=known)
        return family, table.replace(outcome=outcome), check

    def start(self, table: Table) -> Array:
        return jnp.pad(super().start(table), (0, 1))

    def indices(self, theta: Array, rows: Table) -> list[Array]:
        # The floor is the rounding of y, so that a perfect fit has a finite likelihood.
        floor = (100 * jnp.finfo(theta.dtype).eps) ** 2
        variance = jnp.exp(theta[-1]) + rows.outcome["variance"] + floor
        return [*super().indices(theta, rows), jnp.log(variance)]

    def log_prob(self, outcome: Any, x: Array, *indices: Array) -> Array:
        slope, level, log_variance = indices
        z = (outcome["y"] - level - slope * x) * jnp.exp(-log_variance / 2)
        log = -(z**2 + log_variance) / 2
        if not self.censored:
            return log
        beyond = special.log_ndtr(jnp.clip(-outcome["side"] * z, -1e4, 8))
        return jnp.where(outcome["side"] == 0, log, beyond)

    def hint(self, outcome: Any, *indices: Array) -> Hint:
        slope, level, log_variance = indices
        precision = jnp.where(outcome["side"] == 0, jnp.exp(-log_variance), 0)
        return Hint(precision * slope * (outcome["y"] - level), precision * slope**2)

    def penalty(self, theta: Array, blur: Array) -> Array:
        """A scatter that errors hide stays half a standard error above 0. Others are free."""
        hidden = theta[0] ** 2 * blur + self.known + (100 * jnp.finfo(theta.dtype).eps) ** 2
        return jnp.log1p(hidden * jnp.exp(-theta[-1])) / 4

    @property
    def by_means(self) -> bool:
        return not self.censored

    @property
    def units(self) -> tuple[Any, Any]:
        return self.origin, self.unit

    @staticmethod
    def mean(predictor: Array) -> Array:
        return predictor


FAMILIES = {family.name: family for family in (Normal, Binomial, Poisson)}
