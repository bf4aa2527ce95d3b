"""What `posterior` returns."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import numbers, padded_size, scalar
from jdeconv._base.isolation import gate
from jdeconv._base.metadata import index_of, labelled, require_one_index
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import concrete, is_traced
from jdeconv._fits.density import Points, probabilities
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.posteriors import normal
from jdeconv._likelihood.posteriors.distributions import RowDistributions
from jdeconv._likelihood.posteriors.table import Table
from jdeconv._likelihood.tuned import TUNED
from jdeconv._likelihood.uncertainty import predictive
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows, observed_rows


class Posterior(RowDistributions):
    """The distribution of X in each row, given its W. `[rows]` picks rows by position or mask."""

    table: Table
    fit: Any

    @classmethod
    def of(cls, fit: Any, w: Any, noise: Observation, covariates: Any = None) -> Self:
        check, units = fit.check, fit.units
        plain, dtype = numbers(w, "w", check.unit), jax.dtypes.canonicalize_dtype(units.unit.dtype)
        # Plain numbers are in the fit's unit.
        w = labelled(plain if plain.ndim else plain[None], index_of(w), check.unit)
        terms = fit.terms_for(covariates)
        sample = observed_rows(w, noise, covariates=covariates, terms=terms).replace(terms=None)
        sample = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, sample)
        check = _first_failure(check, sample)
        check.raise_if_failed(check, sample)
        conditional = fit.conditional
        if conditional and not terms:
            known = concrete(conditional.trend.coefficients)
            acts = conditional.knows(noise) and (known is None or np.asarray(known).any())
            conditional = conditional if acts else None
        table = Table(check, units, fit.pieces, fit.support, fit.point, conditional, sample)
        table = table.replace(summaries=normal.summarised(table))
        return cls(check, plain.shape[:1], table, fit).replace(index=index_of(w))

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of a central interval for X, which allows for the uncertainty of the fit.

        `quantile` takes the fit as known, and so gives a narrower one where rows are few.
        """
        if self.fit.uncertainty is None:
            return super().interval(level)
        table, wider = self.table, _predictive(self.fit)
        conditional = table.conditional and wider.conditional
        table = table.replace(prior=wider.pieces, point=wider.point, conditional=conditional)
        if table.point:
            table = table.replace(summaries=normal.summarised(table.replace(summaries=None)))
        return self.replace(table=table, fit=wider).interval(level)

    def unshrunk(self) -> Array:
        """What each row says alone: w less its error's mean, a count's rate, or a share."""
        return self._trimmed(self.table.unshrunk())

    def log_likelihood(self) -> Array:
        """The log density of W. A row of infinite sd gives 0."""
        return self._trimmed(self.table.log_likelihood())

    def null_probability(self) -> Array:
        """P(X is at the point mass | W), the local false discovery rate."""
        return self._trimmed(self.table.null())

    def false_sign_rate(self) -> Array:
        """The smaller of P(X ≥ 0 | W) and P(X ≤ 0 | W). A point mass takes the place of 0."""
        return self._trimmed(self.table.false_sign())

    def discoveries(self, level: Any = 0.05) -> Array:
        """A mask of the most rows whose mean false sign rate is at most `level`."""
        level = probabilities(scalar(level, "level", self.dtype), self, "level")
        return _discoveries(self.false_sign_rate(), level)

    def __getitem__(self, rows: Any) -> Self:
        if index_of(rows) is not None and np.asarray(rows).dtype == bool:
            require_one_index({"w": self, "the mask": rows})
        arange: Any = jnp.arange if is_traced(rows) else np.arange
        places = arange(len(self)).reshape(self.shape)[rows]
        if places.ndim > 1:
            raise IndexError(f"rows must pick along one axis, but gives shape {places.shape}.")
        padded = jnp.pad(places.ravel(), (0, padded_size(places.size) - places.size))
        table = self.table.taken(lambda values: jnp.asarray(values)[padded], places.size)
        index = None if self.index is None or is_traced(rows) else self.index[places.ravel()]
        return self.replace(table=table, shape=places.shape, index=index)

    @property
    def dtype(self) -> np.dtype:
        return self.table.sample.dtype

    @property
    def _size(self) -> int:
        return len(self.table.sample.w)

    def _further_columns(self) -> dict[str, Array]:
        null = {"null_probability": self.null_probability()} if self.table.point else {}
        return null | {"false_sign_rate": self.false_sign_rate()}

    def _moments(self) -> tuple[Array, Array]:
        return self.table.moments()

    def _pdf(self, x: Points) -> Array:
        return self.table.pdf(x)

    def _tails(self, x: Points) -> tuple[Array, Array]:
        return self.table.tails(x)

    def _quantile(self, p: Array) -> Array:
        return self.table.quantile(p)


@compiled(lightly=True)
def _predictive(fit: Any) -> Any:
    return predictive(gate(fit.ok, fit), TUNED["draws"]["posterior"])


@jax.jit
def _first_failure(check: Check, sample: Rows) -> Check:
    check = check.then(check_rows(sample, partial=True).check)
    # A row that says nothing still needs its covariates, for its prior.
    gaps = jnp.sum(~jnp.isfinite(sum(sample.covariates)))
    return check.require(gaps == 0, Status.COVARIATES_NOT_FINITE, gaps)


@jax.jit
def _discoveries(rates: Array, level: Array) -> Array:
    order = jnp.argsort(rates.ravel())
    within = jnp.cumsum(rates.ravel()[order] - level) <= 0
    return jnp.zeros_like(within).at[order].set(within).reshape(rates.shape)
