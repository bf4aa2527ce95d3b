"""What `long_run_mean` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_chunks
from jdeconv._base.compilation import compiled
from jdeconv._base.isolation import evaluated, isolated
from jdeconv._base.metadata import index_of
from jdeconv._base.pytree import static
from jdeconv._base.status import Status
from jdeconv._fits.density import Density, Points
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.long_run.model import Model
from jdeconv._likelihood.long_run.posterior import LongRunPosterior, Subjects
from jdeconv._likelihood.long_run.scale import Logarithm
from jdeconv._likelihood.long_run.table import Table, unless_empty
from jdeconv._likelihood.long_run.tabulated import Tabulated, of_subject
from jdeconv._rows.covariates import Terms

_CHUNK = 32


class LongRunMean(Density):
    """The distribution of the subjects' long-run means, and the model of their measurements."""

    model: Model
    #: The occasions' shares in the mean.
    shares: Array
    table: Tabulated
    terms: Terms | None = None
    columns: int = static(default=0)

    @property
    def dtype(self) -> np.dtype:
        return self.shares.dtype

    @property
    def power(self) -> Array:
        """The Box-Cox power, where 0 is the logarithm and 1 is no transformation."""
        return self.check.mask(self.model.power)

    @property
    def correlation(self) -> Array:
        """That between how often and how much, given the covariates. It is 0 without zeros."""
        return self.check.mask(jnp.where(self.model.coding.two_part, self.model.correlation, 0))

    def posterior(self, matrix: Any, *, covariates: Any = None) -> LongRunPosterior:
        """The distribution of each subject's long-run mean, given a row of measurements.

        The subjects may be old or new. `matrix` has the fit's columns, with NaN for a gap, and
        `covariates` is needed if the fit had any.
        """
        if (covariates is None) != (self.terms is None):
            had = "had none" if self.terms is None else f"needs {', '.join(self.terms.labels)}"
            raise TypeError(f"Give covariates only if the fit had them. This one {had}.")
        given = Replicates.like(matrix, self.columns, self.check.unit)
        found = isolated(LongRunMean.subjects, self, Table.of(given, covariates, None, self.terms))
        found.check.raise_if_failed(self, found)
        return LongRunPosterior(found.check, (len(given.matrix),), found).replace(
            index=index_of(matrix)
        )

    @compiled()
    def subjects(self, table: Table) -> Subjects:
        """The posterior of every row of a table, padding included."""
        rows, off = self.model.coding.subjects(table)
        check = self.check.then(table.checked()[0])
        check = check.require(off == 0, Status.OFF_SCALE, off, self._logarithm.origin)

        def visit(chunk: Any, _: int) -> Tabulated:
            def each(two_part: bool) -> Any:
                return jax.vmap(lambda row: of_subject(self.model, self.shares, row, two_part))

            def either(rows: Any) -> Tabulated:
                return jax.lax.cond(self.model.coding.two_part, each(True), each(False), rows)

            return unless_empty(either, *chunk)

        real = jnp.arange(len(rows.logs)) < table.rows.count
        return Subjects(check, self._logarithm, map_chunks(visit, (rows, real), _CHUNK))

    @property
    def _logarithm(self) -> Logarithm:
        return self.model.coding.logarithm

    @evaluated
    def _logpdf(self, x: Points) -> Array:
        return self.table.logpdf(self._logarithm, x)

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return jnp.exp(self.table.logpdf(self._logarithm, x))

    @evaluated
    def _cdf(self, x: Points) -> Array:
        return self.table.cdf(self._logarithm, x)

    @evaluated
    def _sf(self, x: Points) -> Array:
        return self.table.sf(self._logarithm, x)

    @evaluated
    def _quantile(self, p: Array) -> Array:
        return self.table.quantile(self._logarithm, p)

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        return self.table.moments(self._logarithm)

    def _summary(self) -> list[str]:
        parts = [*super()._summary(), f"power={self.power:.2f}"]
        return parts + [f"correlation={self.correlation:.2f}"] * bool(self.model.coding.two_part)
