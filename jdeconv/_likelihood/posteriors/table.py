"""The posteriors of many rows, a chunk at a time.

A row's posterior is the point mass, if the fit has one, and the rest, which `Row` integrates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.chunks import map_points
from jdeconv._base.containers import less
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.status import Result
from jdeconv._fits.density import Points
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Location
from jdeconv._likelihood.dependence.conditional import Conditional
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.locating import filled, first_present, locate
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.point_mass import PointMass
from jdeconv._likelihood.posteriors.row import Row
from jdeconv._rows.rows import Chunk, Rows

_CHUNK, _ARGUMENTS = 256, 32
# The log of a ratio of likelihoods that leaves no doubt.
_CERTAIN = 1e4


class Summaries(NamedTuple):
    """For each row. The mean, the variance and the tails leave out the point mass."""

    log_likelihood: Any
    #: Those of the point mass, if there is one.
    log_odds: Any
    mean: Any
    variance: Any
    #: The shares below and above the point from which signs are taken, once they are known.
    tails: Any = None


class Table(Result):
    """The rows, padded to one of a few lengths, with the compiled methods of a `Posterior`.

    Arguments are matrices with one column, or one for each row.
    """

    units: Units
    prior: Pieces
    support: Array
    point: PointMass | None
    conditional: Conditional | None
    sample: Rows
    summaries: Any = None

    @property
    def zero(self) -> Points:
        """The point from which signs are taken."""
        return self.point.at if self.point else (jnp.zeros_like(self.support[0]), None)

    def taken(self, take: Callable[[Any], Any], count: int) -> Self:
        """The table of so many rows, which `take` picks from each column and pads."""
        sample = self.sample
        columns = jax.tree.map(take, (sample.w, sample.covariates))
        sample = sample.replace(w=columns[0], covariates=columns[1], count=jnp.int32(count))
        sample = sample.replace(noise=sample.noise.map_columns(take), devices=1)
        return self.replace(sample=sample, summaries=jax.tree.map(take, self.summaries))

    @jax.jit(static_argnames="tails")
    def summarised(self, tails: bool) -> Summaries:
        def one(row: Row, log_odds: Array) -> Summaries:
            mean, variance = row.moments()
            variance = jnp.where(row.exact, 0, variance) * self.units.unit**2
            sides = row.tails(self.units.locate(self.zero)) if tails else None
            found = row.log_marginal(), row.log_recorded(), log_odds
            return Summaries(
                *self._with_point(row, *found), self._value(row, mean), variance, sides
            )

        return self._each(one)

    @evaluated
    def moments(self) -> tuple[Array, Array]:
        _, log_odds, *rest, _ = self.summaries
        return self.point.moments(log_odds, *rest) if self.point else tuple(rest)

    @evaluated
    def unshrunk(self) -> Array:
        return self._each(
            lambda row, _: jnp.where(row.vague, jnp.nan, self._value(row, row.centre))
        )

    @evaluated
    def log_likelihood(self) -> Array:
        return self.summaries.log_likelihood

    @evaluated
    def null(self) -> Array:
        return self._mixed(jnp.zeros_like(self.summaries.mean), 1)

    @evaluated
    def false_sign(self) -> Array:
        tails = self.summaries.tails or self.summarised(True).tails
        # A row that is exactly 0 has no sign, even where the prior has no mass there.
        at_zero = (self.summaries.variance == 0) & (self.summaries.mean == self.zero[0])
        return self._mixed(jnp.where(at_zero, 1, jnp.minimum(*tails)), 1)

    @evaluated
    def pdf(self, x: Points) -> Array:
        return self._mixed(self._at(Row.pdf, self.units.locate(x)), 0) / self.units.unit

    @evaluated
    def tails(self, x: Points) -> tuple[Array, Array]:
        below, above = self._at(Row.tails, self.units.locate(x))
        reached = self.point.reached(x) if self.point else jnp.asarray(True)
        return self._mixed(below, reached), self._mixed(above, ~reached)

    @evaluated
    def quantile(self, p: Array) -> Array:
        def of_the_rest(p: Array) -> Array:
            return self._at(lambda row, p: self._value(row, row.quantile(p)), p)

        if self.point:
            below = (self.summaries.tails or self.summarised(True).tails)[0]
            x = self.point.quantile(p, jax.nn.sigmoid(self.summaries.log_odds), below, of_the_rest)
        else:
            x = of_the_rest(p)
        return jnp.where((p >= 0) & (p <= 1), x, jnp.nan)

    def moments_of(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The mean and variance of a rising function of X."""

        def one(row: Row, _: Array) -> tuple[Array, Array]:
            return row.moments(lambda x: function(self._value(row, row.held(x))))

        if not self.point:
            return self._each(one)
        point = self.point._replace(at=(function(self.point.value), None))
        return point.moments(self.summaries.log_odds, *self._each(one))

    def prior_of(self, covariates: Any, law: Any, vague: Any) -> tuple[Pieces, Any]:
        """That of one row, and its null log odds. A size that is infinite says nothing."""
        whole, conditional = (self.prior, self.point and self.point.log_odds), self.conditional
        if conditional is None:
            return whole
        move = conditional.move(covariates, law)
        own = conditional.moved(move), self.point and move.log_odds
        return own if covariates else jax.tree.map(lambda *x: jnp.where(vague, *x), whole, own)

    def _mixed(self, rest: Array, at_point: Any) -> Array:
        if not self.point:
            return rest
        null, others = (jax.nn.sigmoid(sign * self.summaries.log_odds) for sign in (1, -1))
        return (others * rest + null * at_point) / (others + null)

    def _with_point(self, row: Row, rest: Array, recorded: Array, log_odds: Any) -> tuple[Any, Any]:
        """A row's log-likelihood and null log odds, from the rest's marginal and selection."""
        if not self.point:
            return rest - recorded, None
        law, point = row.law, less(self.point.at, self.sample.offset)
        # Offsets are taken from w and the point apart, so equal values may differ by a rounding.
        grain = 2 * jnp.finfo(point.dtype).eps * (jnp.abs(point) + jnp.abs(self.point.value))
        point = jnp.where(row.exact & (jnp.abs(row.observed - point) <= grain), row.observed, point)
        possible = jax.lax.stop_gradient(law.log_prob(row.observed, point)) > -jnp.inf
        log = law.log_prob(row.observed, jnp.where(possible, point, row.safe_value))
        log = jnp.where(row.vague, 0, jnp.where(possible, log, rest - _CERTAIN))
        # An exact row at the point has a probability, beside which a density is nothing.
        rest = jnp.where(row.exact & possible & ~row.vague, log - _CERTAIN, rest)
        if any(law.hides):
            chance = jax.nn.sigmoid(log_odds) * jnp.where(row.vague, 1, law.selection(point))
            recorded = jnp.log(jax.nn.sigmoid(-log_odds) * jnp.exp(recorded) + chance)
        return mixed_marginal(log_odds, log, rest) - recorded, log_odds + (log - rest)

    def _value(self, row: Row, x: Array) -> Array:
        """x in the data's units, with no rounding for a row that is hardly shrunk."""
        value = self.units.value(row.origin + x)
        if not isinstance(row.law, Noise):
            return value
        from_w = (
            row.observed - row.law.mean + (x - row.centre) * self.units.unit + self.sample.offset
        )
        return jnp.where(jnp.abs(row.centre) < 1e-3 * jnp.abs(row.origin), from_w, value)

    def _at(self, measure: Callable[[Row, Array], Any], arguments: Array) -> Any:
        """`measure(row, argument)`. A row's integrals are shared by several of its arguments."""

        def one(row: Row, _: Array, own: Array) -> Any:
            return map_points(lambda argument: measure(row, argument), own, _ARGUMENTS)

        full = jnp.broadcast_to(arguments, (len(arguments), len(self.sample.w)))
        return jax.tree.map(jnp.transpose, self._each(one, full.T))

    def _each(self, measure: Callable[..., Any], arguments: Array | None = None) -> Any:
        """`measure(row, its prior null log odds)` for every row, or with its `arguments` too."""
        table = gate(self.ok, self.replace(summaries=None))
        rows = table.sample
        units = table.units.replace(home=table.units.home + (table.units.offset - rows.offset))
        example, support = first_present(rows), self.support - rows.offset

        def visit(chunk: Chunk) -> Any:
            w, law = filled(chunk, example)
            centre, width, side = jnp.broadcast_arrays(*locate(law, w, support))
            vague = ~chunk.present | (width == jnp.inf)
            centre = jnp.where(vague, units.home, centre)
            at = Location(centre, jnp.where(vague, units.unit, width), side)

            def one(columns: Any, covariates: Any, own: Any, *row: Any) -> Any:
                prior, log_odds = table.prior_of(covariates, law.with_columns(columns), row[-1])
                found = Row.of(prior, units, law.with_columns(columns), *row)
                return measure(found, log_odds, *([] if own is None else [own]))

            return jax.vmap(one)(law.columns(), chunk.covariates, chunk.y, w, at, vague)

        return rows.replace(y=arguments).map(visit, _CHUNK)


def mixed_marginal(log_odds: Array, at_point: Array, rest: Array) -> Array:
    """The log-likelihood under the whole prior, from those under its two parts."""
    return jnp.logaddexp(
        jax.nn.log_sigmoid(log_odds) + at_point, jax.nn.log_sigmoid(-log_odds) + rest
    )
