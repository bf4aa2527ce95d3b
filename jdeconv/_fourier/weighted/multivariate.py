"""The weighted KDE of two to six variables, with normal errors."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import is_double, matmul, power_of_two
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import concrete
from jdeconv._fits.normal_mixture import KernelMixture, NormalKernels
from jdeconv._fourier.kde import kde
from jdeconv._fourier.lattice import Stencils
from jdeconv._fourier.smoothing import smoothing_option
from jdeconv._fourier.weighted.discrepancy import BinnedAtoms, LatticeProblem
from jdeconv._fourier.weighted.pairwise import PairwiseProblem
from jdeconv._fourier.weighted.problem import WeightsProblem
from jdeconv._fourier.weighted.ridge import FOLDS, assign_folds, cross_validation
from jdeconv._fourier.weighted.steps import Options, any_rows, best_ridge, optimum, unpadded
from jdeconv._fourier.weighted.vectors import (
    as_sample,
    bandwidth_matrix,
    make_vectors,
    require_one_covariance,
)
from jdeconv._laws.families import Exact
from jdeconv._laws.kernels import Gaussian
from jdeconv._laws.multivariate import is_covariance, square_matrix
from jdeconv._rows.layout import check_rows
from jdeconv._rows.vectors import Vectors
from jdeconv._summary.axis import Axis
from jdeconv._summary.islands import find_islands
from jdeconv._summary.plan import Plan, planned

MOST_VARIABLES = 6
MOST_ROWS_IN_PLANE = 500_000
MOST_ROWS_IN_SPACE = 10_000
# Up to here, summing over pairs is faster than a lattice in the plane.
_MOST_PAIRED_ROWS = 2048
# The side of a lattice: the least, that under `jit` or `vmap`, and the most.
_LEAST_SIDE, _BLIND_SIDE, _MOST_SIDE = 128, 256, 1024


class WeightedMixture(KernelMixture):
    """What `weighted_kde` returns for several variables. `bandwidth` is a covariance matrix."""

    ridge: Array
    #: n p, of mean 1 over the rows that are present, and 0 in the others.
    weights: Array

    _pdf = any_rows(KernelMixture._pdf)
    _logpdf = any_rows(KernelMixture._logpdf)

    def marginal(self, variables: int | Sequence[int]) -> Any:
        """The density of one variable, or the joint density of a sequence of them."""
        if isinstance(variables, Sequence):
            return self.select(variables)
        one = self.select([variables])
        h, p = jnp.sqrt(one.bandwidth[0, 0]), one.probabilities
        fit = kde(one.centres[:, 0], Exact(), bandwidth=h, kernel=Gaussian(), weights=p)
        axis = fit.axis.replace(offset=fit.axis.offset + one.offset[0])
        return fit.replace(check=self.check.then(fit.check), axis=axis)


def estimate(w: Any, noise: Any, weights: Any, options: Options, cells: int | None) -> Any:
    """The fit, or the criterion for its ridge."""
    require_one_covariance(noise)
    _refuse_beyond_limits(len(w), w.shape[1], options)
    data, bandwidth = make_vectors(w, noise, weights), options.bandwidth
    dtype, d = data.w.dtype, w.shape[1]
    options = options.converted(None, dtype)
    if isinstance(bandwidth, str):
        smoothing_option(bandwidth, "bandwidth", ["sheather_jones"], dtype)
        bandwidth, check = bandwidth_matrix(data, cells)
        data = data.replace(check=check)
    elif len(bandwidth := square_matrix(bandwidth, "bandwidth")) != d:
        raise ValueError(f"bandwidth has shape {bandwidth.shape}, but w has {d} columns.")
    options = options.replace(bandwidth=bandwidth.astype(dtype))

    side: Any = 0
    if d == 2 and (len(data.w) > _MOST_PAIRED_ROWS or options.absolute):
        needed = concrete(_plane(data, options)[2])
        side = _BLIND_SIDE if needed is None else max(_LEAST_SIDE, float(needed))
        if side > _MOST_SIDE:
            raise ValueError(
                f"The rows are spread too widely for this bandwidth: they need a lattice of side "
                f"{side:.0f}, and the limit is {_MOST_SIDE}. Give a larger bandwidth, "
                "or take logarithms of w."
            )
        side = power_of_two(side)
    return unpadded(planned(_solved, Plan(side), None, data, options), len(w))


def _refuse_beyond_limits(rows: int, d: int, options: Options) -> None:
    if not 2 <= d <= MOST_VARIABLES:
        raise ValueError(
            f"w has {d} columns, and the limit is {MOST_VARIABLES} dimensions. Rows run along the "
            "first axis. Use jax.vmap for a batch of samples."
        )
    most = MOST_ROWS_IN_PLANE if d == 2 else MOST_ROWS_IN_SPACE
    if rows > most:
        raise ValueError(
            f"w has {rows} rows, and the limit in {d} dimensions is {most}. Fit a random subsample."
        )
    if options.absolute and d > 2:
        raise ValueError(f"The limit for discrepancy='absolute' is 2 dimensions, but w has {d}.")


@compiled("plan")
def _solved(plan: Plan, data: Vectors, options: Options) -> Result:
    best, side = None, plan.cells
    if options.cross_validates:
        labels = assign_folds(options.key, data.weights > 0)
        mass = jnp.where(labels == jnp.arange(FOLDS)[:, None], data.weights, 0)
        folds = _problem(data, options, mass, side)
        if options.ridge is None:
            return cross_validation(folds)
        best = best_ridge(folds)
    ridge, p, check = optimum(_problem(data, options, data.weights[None], side), best, options)
    weights = p * jnp.sum(data.weights > 0, dtype=p.dtype)
    reported = map(check.mask, (p, options.bandwidth, ridge, weights))
    return WeightedMixture(check, data.offset, data.w, *reported)


def _whitened(data: Vectors, bandwidth: Array) -> tuple[Array, Array, Array]:
    """The rows and the error's covariance where H is the identity, and the unit of volume."""
    kernels = NormalKernels.at(data.w, bandwidth)
    cov = matmul(matmul(kernels.whitening, data.cov), kernels.whitening.T)
    return kernels.centres.T, cov, 1 / jnp.diag(kernels.whitening).prod()


def _checked(data: Vectors, bandwidth: Array) -> Check:
    check = data.check.require(is_covariance(bandwidth, least=1e-5), Status.BAD_MATRIX)
    distances = jnp.where(data.weights[:, None] > 0, jnp.abs(data.w + data.offset), jnp.inf)
    nearest, detail = distances.min(0), jnp.sqrt(jnp.diag(bandwidth))
    j = jnp.argmax(nearest / detail)
    precise = nearest[j] * jnp.finfo(detail.dtype).eps < detail[j] / 8
    return check.require(precise, Status.OFFSET_TOO_LARGE, nearest[j], detail[j])


def _problem(data: Vectors, options: Options, mass: Array, side: int) -> WeightsProblem:
    (rows, d), check = data.w.shape, _checked(data, options.bandwidth)
    points, cov, unit = _whitened(data, options.bandwidth)
    # The preconditioner's factor is the largest array, and is kept to 2²⁴ entries.
    rank = min(128, rows // 2 + 1, 2**24 // rows)
    if not side:
        return PairwiseProblem(check, mass, data.size, unit, d, rank, points, cov)

    points, period, needed = _plane(data, options)
    check = check.require(needed <= side, Status.GRID_TOO_COARSE, needed)
    spacing = period / side
    atoms = Stencils.at(points / spacing, side)
    t = atoms.angles / spacing
    noise = jnp.exp(-0.5 * jnp.sum(matmul(t, cov) * t, -1))[None]
    combs = jax.vmap(atoms.scatter)(mass)[:, None]
    blur = jnp.asarray(atoms.blur)
    if len(mass) > 1 and rows > (3 * side // 8) ** 2:
        reach = jax.lax.stop_gradient(jnp.abs(points).max(0))
        bins = BinnedAtoms.over(points, reach, 3 * side // 8)
        mass = jax.vmap(bins.scatter)(mass).reshape(FOLDS, -1)
        atoms = Stencils.at(bins.positions / spacing, side)
    fields = atoms, combs, blur, noise, spacing, options.absolute
    return LatticeProblem(check, mass, data.size, unit, d, rank, *fields)


@compiled()
def _plane(data: Vectors, options: Options) -> tuple[Array, Array, Array]:
    """The whitened rows with long gaps shortened, a period for each axis, and the side needed."""
    points, cov, _ = _whitened(data, options.bandwidth)
    cov, double = jax.lax.stop_gradient(cov), is_double(cov.dtype)
    # Rows this far apart do not see each other.
    room = (9 if double else 7.5) * jnp.sqrt(1 + jnp.diag(cov))

    def shortened(values: Array, gap: Array) -> tuple[Array, Array]:
        sample = as_sample(values, data.weights, Exact(sd=jnp.zeros_like(gap)))
        layout, _ = find_islands(sample, check_rows(sample), 64, 0.1, gap)
        z = Axis.over(layout, sample.offset, 1).place(values)
        return jnp.where(data.weights > 0, z * layout.length, 0), layout.length

    points, lengths = jax.vmap(shortened, (1, 0), (1, 0))(points, room)
    # The outermost stencils, and bins, must fit on the lattice too.
    period = jnp.maximum(lengths + room, 1.25 * lengths)
    # The squared discrepancy sees ĝ only through f̂ ∗ η, which is smoother.
    finest = 1.0 if options.absolute else jnp.sqrt(1 + jnp.linalg.eigvalsh(cov)[0])
    return points, period, (3 if double else 2) * period.max() / finest
