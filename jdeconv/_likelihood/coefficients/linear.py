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


NO_TERMS = Linear(None, None, None)
