"""The covariates' part of a prediction."""

from typing import Any

import jax.numpy as jnp

from jdeconv._base.containers import less, points
from jdeconv._base.metadata import require_one_index
from jdeconv._base.pytree import Pytree
from jdeconv._rows.covariates import Terms


class Linear(Pytree):
    """δ'(z − the mean of z), with the means measured from the offsets of the `terms`."""

    terms: Terms | None
    coefficients: Any
    means: Any

    def __call__(self, covariates: Any, x: Any) -> Any:
        """One value a row of `covariates`, or 0 without them. `x` must have the same rows."""
        if covariates is None:
            return 0
        if self.terms is None:
            raise TypeError("This fit was made without covariates, so predict takes none.")
        columns, dtype = self.terms.columns(covariates), self.coefficients.dtype
        require_one_index(columns | {"x": x})
        parts = zip(
            columns.values(), self.terms.offsets, self.means, self.coefficients, strict=True
        )
        total: Any = sum(
            slope * (less(points(z, dtype), jnp.asarray(offset)) - mean)
            for z, offset, mean, slope in parts
        )
        return total[0] if jnp.shape(total) == (1,) else total

    def split(self, count: int, named: bool) -> tuple["Linear", "Linear"]:
        """The first few terms, which are numeric and read by position, and the rest."""

        def part(chosen: slice, named: bool) -> Linear:
            assert self.terms is not None
            terms = Terms(self.terms.terms[chosen], named, self.terms.offsets[chosen])
            return Linear(
                terms if terms.terms else None, self.coefficients[chosen], self.means[chosen]
            )

        return part(slice(count), False), part(slice(count, None), named)


NO_TERMS = Linear(None, None, None)
