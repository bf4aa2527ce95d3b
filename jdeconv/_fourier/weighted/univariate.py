"""The weighted KDE of one variable, on the shared summary."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled, may_need, overlapped
from jdeconv._base.numerics import is_double
from jdeconv._base.status import Check, Result
from jdeconv._fits.density import SplineDensity
from jdeconv._fits.spline import Spline
from jdeconv._fourier.lattice import Stencils
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum, resolves
from jdeconv._fourier.weighted.discrepancy import BinnedAtoms, LatticeProblem
from jdeconv._fourier.weighted.ridge import FOLDS, assign_folds, cross_validation
from jdeconv._fourier.weighted.sheather_jones import first_cells, sheather_jones
from jdeconv._fourier.weighted.steps import Options, any_rows, best_ridge, optimum, unpadded
from jdeconv._laws.families import Normal
from jdeconv._laws.kernels import Gaussian
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._rows.rows import CHUNK, Chunk, Rows, make_rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary


class WeightedDensity(SplineDensity):
    """What `weighted_kde` returns: a distribution, with `bandwidth`, `ridge` and `weights`."""

    bandwidth: Array
    ridge: Array
    #: n p, of mean 1 over the rows that are present, and 0 in the others.
    weights: Array

    _pdf = any_rows(SplineDensity._pdf)
    _logpdf = any_rows(SplineDensity._logpdf)
    _cdf = any_rows(SplineDensity._cdf)
    _sf = any_rows(SplineDensity._sf)
    _quantile = any_rows(SplineDensity._quantile)
    _moments = any_rows(SplineDensity._moments)


def estimate(w: Any, noise: Any, weights: Any, options: Options, cells: int | None) -> Any:
    """The fit, or the criterion for its ridge."""
    bandwidth = options.bandwidth
    if isinstance(noise, MultivariateNormal):
        if len(noise.cov) > 1:
            raise ValueError(f"cov has shape {noise.cov.shape}, but w has only one column.")
        noise = Normal(sd=noise.cov[0, 0] ** 0.5)
    if getattr(bandwidth, "shape", None) == (1, 1):
        bandwidth = bandwidth[0, 0] ** 0.5
    sample = make_rows(w, noise, weights)
    bandwidth = smoothing_option(
        bandwidth, "bandwidth", ["sheather_jones"], sample.dtype, sample.unit
    )
    options = options.converted(bandwidth, sample.dtype)
    cells = first_cells(sample) if cells is None else cells
    return unpadded(fit(_attempt, sample, sample, options, cells=cells, kernel=Gaussian()), len(w))


def _attempt(summary: Summary, sample: Rows, options: Options) -> Result:
    h, check = _bandwidth(summary, sample, options.bandwidth)
    # The solver is too large to compile ahead, for a grid that may prove too coarse.
    if check.ends_the_call or not may_need(None):
        return Result(check)
    return _weighted(summary, sample, options.replace(bandwidth=h), check)


@overlapped()
def _weighted(summary: Summary, sample: Rows, options: Options, check: Check) -> Any:
    found = _validated(summary, sample, options, check) if options.cross_validates else None
    return found if options.ridge is None else _solved(summary, sample, options, check, found)


@compiled()
def _bandwidth(summary: Summary, sample: Rows, h: Any) -> tuple[Array, Check]:
    """The bandwidth in the data's units, and whether the summary and the lattice resolve it."""
    check, grid = summary.check, summary.grid
    if isinstance(h, Selector):
        h, varies, resolved = sheather_jones(summary, sample)
        check = varies.then(resolved)
    check = check.require_positive(h)
    width = h / grid.axis.step
    # Four nodes to a bandwidth are as many as the summary itself would need for this band.
    band = Gaussian.support / width * _pitch(summary, width) / grid.resolution.refine
    return h, resolves(check, grid, Gaussian(), band)


@compiled()
def _validated(summary: Summary, sample: Rows, options: Options, check: Check) -> Any:
    """The best ridge, or with no ridge the criterion itself."""
    sample, atoms = _counted(summary, sample), summary.grid.resolution.cells // 4
    sample = sample.replace(y=assign_folds(options.key, sample.rows().weights > 0))
    # The criterion needs the ridge to a percent, not the weights to a rounding error.
    folds = _problem(summary, options, check, sample, FOLDS, atoms, max(1024, atoms))
    return cross_validation(folds) if options.ridge is None else best_ridge(folds)


def _counted(summary: Summary, sample: Rows) -> Rows:
    rows = summary.counted(sample)
    return sample.replace(w=rows.w, noise=rows.noise, weights=rows.weights)


@compiled()
def _solved(summary: Summary, sample: Rows, options: Options, check: Check, best: Any) -> Result:
    present = jnp.sum(sample.rows().weights > 0, dtype=sample.dtype)
    sample, cells = _counted(summary, sample), summary.grid.resolution.cells
    most_rows = max(2 * cells, 8 * CHUNK if is_double(sample.dtype) else CHUNK)
    whole = _problem(summary, options, check, sample, 1, 2 * cells, most_rows)
    ridge, p, check = optimum(whole, best, options)
    spline = _kernel_sum(whole, p, _pitch(summary, options.bandwidth / summary.grid.axis.step))
    if len(sample.w) > most_rows:
        p = _shared_out(p, whole.mass[0], summary, sample)
    reported = map(check.mask, (options.bandwidth, ridge, present * p))
    return WeightedDensity(check, summary.grid.axis, spline, jnp.zeros_like(ridge), *reported)


def _pitch(summary: Summary, h: Array) -> Array:
    """The distance in z between the 2 × cells nodes of the lattice.

    The lattice is periodic, so beside the rows it needs room for f̂ ∗ η to die away.
    """
    resolution, shares = summary.grid.resolution, summary.comb.sum(0) / summary.comb.sum()
    sd = jnp.sqrt(jnp.abs(jnp.sum(shares * (summary.noise.sd / summary.grid.axis.step) ** 2)))
    room = 24 * sd + 16 * h if is_double(h.dtype) else 12 * sd + 12 * h
    period = resolution.size + jnp.maximum(room, resolution.size)
    return jax.lax.stop_gradient(period / (2 * resolution.cells))


def _problem(
    summary: Summary,
    options: Options,
    check: Check,
    sample: Rows,
    folds: int,
    atoms: int,
    most_rows: int,
) -> LatticeProblem:
    """With kernels at the rows if there are at most `most_rows`, and otherwise at `atoms` bins."""
    grid, resolution = summary.grid, summary.grid.resolution
    h = options.bandwidth / grid.axis.step
    pitch, side = _pitch(summary, h), 2 * resolution.cells

    def by_fold(rows: Chunk) -> Array:
        if folds == 1:
            return rows.weights[None]
        return jnp.where(rows.y == jnp.arange(folds)[:, None], rows.weights, 0)

    combs = summary.comb[None]
    if folds > 1:
        combs = sample.fold(lambda rows: jax.vmap(grid.binned, (None, 0))(rows, by_fold(rows)))
    combs /= combs.sum()

    if len(sample.w) <= most_rows:
        positions, mass = _places(summary, sample.rows()), by_fold(sample.rows())
    else:
        positions = _bins(summary, sample.rows(), atoms).positions
        mass = sample.fold(
            lambda rows: jax.vmap(_bins(summary, rows, atoms).scatter)(by_fold(rows))
        )

    entries = Stencils.at(grid.z[:, None] / pitch, side)
    t = entries.angles[:, 0] / pitch
    return LatticeProblem(
        check=check,
        mass=mass / mass.sum(),
        size=summary.effective_size,
        unit=options.bandwidth,
        dimensions=1,
        rank=min(max(32, math.isqrt(resolution.cells)), 128),
        atoms=Stencils.at(positions / pitch, side),
        rows=jax.vmap(jax.vmap(entries.scatter, 1))(combs),
        blur=entries.blur * jnp.sinc(t / (2 * math.pi)) ** resolution.order,
        noise=Spectrum.of(summary).noise_cf(t).conj().T,
        spacing=(pitch / h)[None],
        absolute=options.absolute,
    )


def _places(summary: Summary, rows: Chunk) -> Array:
    return jnp.where(rows.weights > 0, summary.grid.axis.place(rows.unbiased), 0)[:, None]


def _bins(summary: Summary, rows: Chunk, count: int) -> BinnedAtoms:
    return BinnedAtoms.over(_places(summary, rows), summary.grid.resolution.size / 2, count)


def _kernel_sum(problem: LatticeProblem, p: Array, pitch: Array) -> Spline:
    """Σ p K_h as a spline in z, with the blur of spreading and of the spline itself undone."""
    atoms = problem.atoms
    spectrum = atoms.transform(atoms.scatter(p)) * problem.kernel / atoms.blur**2
    start = (atoms.order // 2 - 1 - atoms.shape[0] // 2) * pitch
    return Spline(atoms.invert(spectrum) / pitch, start, pitch, atoms.order)


def _shared_out(p: Array, mass: Array, summary: Summary, sample: Rows) -> Array:
    """Each row's part of the bins' probabilities."""
    ratio = jnp.where(mass > 1e-12, p / jnp.where(mass > 1e-12, mass, 1), 0)
    shares = sample.map(lambda rows: rows.weights * _bins(summary, rows, len(p)).gather(ratio))
    return shares / shares.sum()
