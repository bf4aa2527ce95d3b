"""Each row's X given its W, which is again a normal mixture.

share ∝ π N(w; m, V + S),    mean = m + V(V + S)⁻¹(w − m),    covariance = V(V + S)⁻¹S
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_chunks
from jdeconv._base.containers import numbers
from jdeconv._base.elimination import eliminate, entries, joined
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.metadata import index_of, labelled
from jdeconv._base.pytree import static
from jdeconv._base.status import Result
from jdeconv._laws.multivariate import coloured, measured_part
from jdeconv._likelihood.joint.evidence import normalised
from jdeconv._rows.covariates import columns_of
from jdeconv._rows.vectors import Vectors, read_vectors

_CHUNK = 512


class RowMixtures(NamedTuple):
    """Shapes (n, K), (n, K, d), (n, K, d, d) and (n,), for n rows and K components."""

    shares: Array
    means: Array
    covariances: Array
    log_likelihood: Array

    def mean(self) -> Array:
        # Measured from one component, an exact coordinate comes back as it was.
        first = self.means[:, 0]
        return first + jnp.sum(self.shares[..., None] * (self.means - first[:, None]), 1)

    def cov(self) -> Array:
        apart = self.means - self.mean()[:, None]
        each = self.covariances + apart[..., None] * apart[..., None, :]
        return jnp.sum(self.shares[..., None, None] * each, 1)


@jax.jit
def row_mixtures(shares: Array, means: Array, covariances: Array, w: Array, cov: Array) -> Any:
    """The `RowMixtures` of rows w, of shape (n, d), under a prior mixture.

    `cov` is the error's, of shape (d, d) or (n, d, d). Where a variance is infinite, w and the
    covariances must be finite, as they are in `Vectors`.
    """
    cov = jnp.broadcast_to(cov, (len(w), *cov.shape[-2:]))
    (error, measured), d, prior = measured_part(cov), w.shape[1], covariances[:, None]
    parts = entries((w - means[:, None])[..., None]), entries(prior), entries(error)
    right = [[x for part in row for x in part] for row in zip(*parts, strict=True)]
    solved, log_peak = eliminate(entries(prior + cov), right)
    y, of_prior, of_error = jnp.split(joined(solved), [1, d + 1], -1)

    def product(a: Array, b: Array) -> Array:
        return sum(
            (a[..., j, :, None] * b[..., j, None, :] for j in range(d)), jnp.zeros((), w.dtype)
        )

    # Each formula has two forms. The one that starts from the more precise side does not cancel.
    ratio = jnp.diagonal(cov, 0, -2, -1) / jnp.diagonal(prior, 0, -2, -1)
    precise = measured & (jax.lax.stop_gradient(ratio) < 1)
    from_w, from_prior = w - product(y, of_error)[..., 0, :], product(y, of_prior)[..., 0, :]
    centres = jnp.where(precise, from_w, means[:, None] + from_prior)
    spreads = jnp.where(
        precise[..., None, :], product(of_prior, of_error), prior - product(of_prior, of_prior)
    )
    spreads = jnp.where(ratio[..., None, :] <= ratio[..., None], spreads, spreads.mT)
    total, shares = normalised(log_of(shares)[:, None] + log_peak - jnp.sum(y**2, (-2, -1)) / 2)
    by_row = (jnp.swapaxes(x, 0, 1) for x in (shares, centres, (spreads + spreads.mT) / 2))
    return RowMixtures(*by_row, jnp.where(measured.any(-1), total, 0))  # type: ignore[call-arg]


def log_of(shares: Array) -> Array:
    """Their logarithms, with a derivative of 0 where they are 0."""
    return jnp.where(shares == 0, -jnp.inf, jnp.log(jnp.where(shares == 0, 1, shares)))


class _Padded(Result):
    """The rows, padded to one of a few lengths, with the compiled methods of a posterior."""

    prior: Any
    rows: Vectors

    @evaluated
    def mean(self) -> Array:
        return self._each(lambda rows, _: rows.mean()) + self.rows.offset

    @evaluated
    def cov(self) -> Array:
        return self._each(lambda rows, _: rows.cov())

    @evaluated
    def log_likelihood(self) -> Array:
        return self._each(lambda rows, _: rows.log_likelihood)

    @evaluated
    def mixtures(self) -> tuple[Array, ...]:
        return self._each(lambda r, _: (r.shares, r.means + self.rows.offset, r.covariances))

    @evaluated
    def sample(self, keys: Array) -> Array:
        def draw(rows: RowMixtures, numbers: Array) -> Array:
            def one(key: Array, number: Array, shares: Array, means: Array, covs: Array) -> Array:
                which, jitter = jax.random.split(jax.random.fold_in(key, number))
                k = jax.random.choice(which, len(shares), p=shares)
                z = jax.random.normal(jitter, means.shape[1:], means.dtype)
                return means[k] + coloured(covs[k], z)

            draws = jax.lax.map(
                lambda key: jax.vmap(functools.partial(one, key))(numbers, *rows[:3]), keys
            )
            return jnp.swapaxes(draws, 0, 1)

        return jnp.swapaxes(self._each(draw), 0, 1) + self.rows.offset

    def _each(self, measure: Callable[[RowMixtures, Array], Any]) -> Any:
        """`measure(the mixtures of some rows, their numbers)`, with means relative to the rows."""
        rows, prior = gate(self.ok, (self.rows, self.prior))
        means = prior.centres + (prior.offset - rows.offset)

        def visit(chunk: tuple[Array, Any], first: Array) -> Any:
            w, cov = chunk[0], rows.cov if chunk[1] is None else chunk[1]
            found = row_mixtures(prior.probabilities, means, prior.component_covs, w, cov)
            return measure(found, first + jnp.arange(len(w)))

        return map_chunks(visit, (rows.w, rows.cov if rows.cov.ndim == 3 else None), _CHUNK)


class JointPosterior(Result):
    """The distribution of X in each row, given its W. Rows run along the first axis.

    Each call takes one pass over the rows, a chunk at a time.
    """

    table: _Padded
    shape: tuple[int, ...] = static()

    #: The labels of w's rows and columns. They are no part of the tree, so a transformation drops
    #: them.
    index = None
    variables = None

    @classmethod
    def of(cls, fit: Any, w: Any, noise: Any) -> Self:
        plain, (d,) = numbers(w, "w", fit.check.unit), fit.offset.shape
        if plain.ndim not in (1, 2) or plain.shape[-1] != d:
            raise ValueError(f"w must have shape (n, {d}) or ({d},), but has shape {plain.shape}.")
        # Plain numbers are in the fit's unit.
        table = labelled(plain.reshape(-1, d), index_of(w), fit.check.unit)
        rows, dtype = read_vectors(table, noise, partial=True), fit.centres.dtype
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        rows = jax.tree.map(lambda x: x.astype(dtype), rows).replace(check=rows.check)
        check = fit.check.then(rows.check)
        check.raise_if_failed(check, rows)
        found = cls(check, _Padded(check, fit, rows), plain.shape[:-1])
        if plain.ndim == 1:
            return found
        names = getattr(w, "column_names", getattr(w, "columns", ()))
        return found.replace(index=index_of(w), variables=list(names))

    def mean(self) -> Array:
        """E(X | W), of shape (n, d): the shrunken estimates, with unmeasured ones filled in."""
        return self._trimmed(self.table.mean())

    def cov(self) -> Array:
        """The covariance of X given W, of shape (n, d, d)."""
        return self._trimmed(self.table.cov())

    def var(self) -> Array:
        """The variance of each coordinate given W, of shape (n, d)."""
        return jnp.diagonal(self.cov(), 0, -2, -1)

    def std(self) -> Array:
        """The square root of `var`."""
        return jnp.sqrt(self.var())

    def log_likelihood(self) -> Array:
        """The log density of each row's measured coordinates. A row with none gives 0."""
        return self._trimmed(self.table.log_likelihood())

    def mixtures(self) -> tuple[Array, ...]:
        """Each row's mixture: shares (n, K), means (n, K, d) and covariances (n, K, d, d).

        The shares are the chances that the row belongs to each component of the fit.
        """
        count = len(self.table.prior.shares)
        return tuple(self._trimmed(values[:, :count]) for values in self.table.mixtures())

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random draws, of shape (*shape, n, d)."""
        shape = np.broadcast_shapes(shape)
        draws = self.table.sample(jax.random.split(key, int(np.prod(shape))))
        return draws[:, : int(np.prod(self.shape))].reshape(*shape, *self.shape, draws.shape[-1])

    def to_frame(self) -> Any:
        """A pandas table whose parts `["mean"]` and `["std"]` are labelled as w was."""
        import pandas

        parts = {"mean": np.atleast_2d(self.mean()), "std": np.atleast_2d(self.std())}
        names = self.variables or list(columns_of(parts["mean"], "x"))
        columns = pandas.MultiIndex.from_product([list(parts), names])
        return pandas.DataFrame(np.hstack(list(parts.values())), self.index, columns)

    def _trimmed(self, values: Array) -> Array:
        return values[: self.shape[0]] if self.shape else values[0]
