"""A table of replicates with its weights and covariates, from the user's containers to a model."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import less, points, working_dtype
from jdeconv._base.metadata import labelled
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import bisect
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_resident
from jdeconv._fits.density import Points
from jdeconv._laws.families import Exact
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.long_run.scale import Logarithm, bulk
from jdeconv._rows.covariates import Terms
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows, observed_rows

#: In a wider table the occasions have no shifts of their own.
MOST_OCCASIONS = 16
_FEWEST = 10


class Table(Pytree):
    """The measurements, with NaN for a gap, padded as the `rows` are that hold the rest."""

    y: Points
    rows: Rows

    @classmethod
    def of(
        cls, given: Replicates, covariates: Any, weights: Any, terms: Terms | None = None
    ) -> Self:
        matrix, dtype = given.matrix, working_dtype(given.matrix)
        stand_in = labelled(np.zeros(len(matrix), dtype), given.index, given.unit)
        rows = observed_rows(
            stand_in, Exact(), weights, offset=0, covariates=covariates, terms=terms
        )
        xp: Any = jnp if is_resident(matrix) else np
        padding = xp.full((len(rows.w) - len(matrix), matrix.shape[1]), np.nan, dtype)
        return cls(points(xp.concatenate([matrix, padding]), dtype), rows)

    def checked(self) -> tuple[Check, Array, Array]:
        """Whether all is finite, the weights of rows that hold something, and the entries held."""
        weights = self.rows.rows().weights
        seen = ~jnp.isnan(self.y[0]) & (weights != 0)[:, None]
        infinite = jnp.sum(seen & jnp.isinf(self.y[0]))
        check = check_rows(self.rows, partial=True).check
        check = check.require(infinite == 0, Status.REPLICATES_NOT_FINITE, infinite)
        return check, jnp.where(seen.any(1), weights, 0), seen

    def covariates(self, present: Array) -> Array:
        """Of shape (rows, terms), with 0 in absent rows."""
        columns = jnp.zeros((len(present), 0), self.rows.dtype), *self.rows.covariates
        return jnp.where(present[:, None], jnp.column_stack(columns), 0)


class Subject(NamedTuple):
    """One row as the model reads it, or many."""

    #: The logarithm of each amount, and 1 where there is an amount. Both are 0 elsewhere.
    logs: Array
    measured: Array
    #: The variance that rounding gives to each logarithm.
    blurs: Array
    #: How many entries each occasion has, and how many of them are not zeros.
    seen: Array
    nonzero: Array
    covariates: Array | None


class Coding(Pytree):
    """What a fit takes from its table before modelling, so that the model sees no units."""

    logarithm: Logarithm
    #: The scale of the logarithms' bulk.
    spread: Array
    #: The step to which amounts seem to be rounded, over the `logarithm`'s reach.
    step: Array
    #: Whether there are zeros on a positive scale.
    two_part: Array
    #: The occasions' shares in the long-run mean.
    shares: Array
    covariate_means: Array
    covariate_sds: Array

    @classmethod
    def of(cls, table: Table) -> tuple[Self, Check, Array]:
        """Also whether the table can be fitted, and weights that add up to its effective size."""
        check, weights, seen = table.checked()
        y, weights = _cleared(table.y, seen), weights / weights.max()
        weights *= weights.sum() / jnp.sum(weights**2)

        def total(entries: Array) -> Array:
            return matmul(weights, entries.sum(1, dtype=weights.dtype))

        signed, zeros = jnp.any(y[0] < 0), seen & (y[0] == 0)
        measured = seen & (signed | ~zeros)
        logarithm = Logarithm.of(y, weights[:, None] * measured, signed)
        spread = bulk(logarithm(y)[0], weights[:, None] * measured)[1]

        pairs = jnp.sum(jnp.maximum(measured.sum(1) - 1, 0))
        check = check.counting(jnp.sum(weights > 0))
        check = check.require(pairs >= _FEWEST, Status.TOO_FEW_PAIRS, pairs, _FEWEST)
        high, low = (
            jnp.where(measured, side * less(y, logarithm.centre), -jnp.inf).max()
            for side in (1, -1)
        )
        check = check.require(high > -low, Status.CONSTANT, logarithm.centre)
        # A few negative codes would otherwise turn the zeros into ordinary amounts.
        coded = signed & (total(zeros) > jnp.maximum(4 * total(y[0] < 0), total(seen) / 10))
        check = check.require(~coded, Status.NEGATIVE_AMOUNTS, jnp.sum(y[0] < 0), zeros.sum())

        z = table.covariates(weights > 0)
        means = matmul(weights, z) / weights.sum()
        variances = matmul(weights, (z - means) ** 2) / weights.sum()
        # A constant column is left with its rounding error alone, and must not be magnified.
        varies = variances > (1e-5 * means) ** 2
        sds = jnp.where(varies, jnp.sqrt(jnp.where(varies, variances, 1)), jnp.inf)
        held = _by_occasion(seen.astype(weights.dtype)).sum(0) > 0
        shares = held / held.sum(dtype=weights.dtype)
        step = _step(less(y, logarithm.centre), measured, weights) / logarithm.reach
        coding = cls(logarithm, spread, step, ~signed & zeros.any(), shares, means, sds)
        return coding, check, weights

    def subjects(self, table: Table) -> tuple[Subject, Array]:
        """The rows, and the number of their entries that are not on this scale."""
        seen, dtype = table.checked()[2], self.spread.dtype
        y = _cleared(table.y, seen)
        logs, exists = self.logarithm(y)
        measured = (seen & exists).astype(dtype)
        off = jnp.sum(seen & ~exists & ~(self.two_part & (y[0] == 0)))
        z = table.covariates(table.rows.rows().weights != 0).astype(dtype)
        z = (z - self.covariate_means) / self.covariate_sds
        counts = _by_occasion(seen.astype(dtype)), _by_occasion(measured)
        blurs = measured * jnp.minimum(self.step * jnp.exp(-logs), 1) ** 2 / 12
        logs = measured * logs - blurs / 2
        return Subject(logs, measured, blurs, *counts, z if z.size else None), off


def _step(y: Array, measured: Array, weights: Array) -> Array:
    """The step of any rounding, from how often a value ties with the one before it in its row.

    Differences of one step are about twice as common as ties, so the step is the size below which
    there are half as many other differences as ties. That also suits values that are only heaped.
    """
    y, weights = jax.lax.stop_gradient((y, weights))
    last = jax.lax.cummax(jnp.where(measured, np.arange(y.shape[1]), -1), 1)[:, :-1]
    sizes = jnp.abs(y[:, 1:] - jnp.take_along_axis(y, jnp.maximum(last, 0), 1)).ravel()
    weights = (weights[:, None] * (measured[:, 1:] & (last >= 0))).ravel()
    ties, others = matmul(weights, sizes == 0), weights * (sizes > 0)
    wanted, top = jnp.minimum(ties, others.sum()) / 2, jnp.where(others > 0, sizes, 0).max()
    reached = bisect(
        lambda log: matmul(others, sizes <= top * jnp.exp(log)) < wanted, -40, 0 * top, 24
    )
    return jnp.where(wanted > 0, top * jnp.exp(reached), 0)


def _cleared(y: Points, seen: Array) -> Points:
    return jax.tree.map(lambda part: jnp.where(seen, part, 0), y)


def _by_occasion(entries: Array) -> Array:
    return entries if entries.shape[1] <= MOST_OCCASIONS else entries.sum(1, keepdims=True)
