"""The SIMEX bandwidth (Delaigle and Hall 2008).

Fresh errors are added once, W* = W + U*, and again, W** = W* + U**. h₁ is best for predicting y at
W from (W*, y), and h₂ at W* from (W**, y). W is to X as W* is to W, so h = h₁² / h₂.
"""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import is_double
from jdeconv._base.roots import falling_root, with_slope
from jdeconv._base.status import Check, Status
from jdeconv._fourier.regression.leave_one_out import LeaveOneOut
from jdeconv._fourier.regression.levels import Draws, simulated_levels
from jdeconv._fourier.regression.local_polynomial import Smoother
from jdeconv._fourier.regression.response import minimum_or_widest, paired_sample
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._fourier.standard_deviations import standard_deviations
from jdeconv._laws.families import Exact
from jdeconv._laws.kernels import Kernel
from jdeconv._laws.noise import Noise
from jdeconv._optim.criterion import Criterion
from jdeconv._rows.rows import Rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary

# Below the best bandwidth, the variance of a deconvolution climbs a cliff. Two limits keep chance
# from stepping over it: on the variance that the error adds, relative to that of y, and on the
# factor by which extrapolating may change the variance.
_MOST_VARIANCE, _MOST_CHANGE = (0.03, 0.025, 0.02, 0.02), 1.3
# Up to this many cells, a plain call resolves small bandwidths before it trusts any minimum.
_THOROUGH_CELLS = 2**14


class Simex(Criterion):
    """The first level, stretched along h so that its minimiser is the extrapolated `bandwidth`."""

    #: The two leave-one-out criteria, and their minimisers h₁ and h₂.
    levels: tuple[LeaveOneOut, LeaveOneOut]
    minimisers: Array
    bandwidth: Array

    points: ClassVar[int] = LeaveOneOut.points
    costly: ClassVar[bool] = True
    constrained: ClassVar[bool] = True

    def value(self, h: Array) -> Array:
        return self.levels[0].value(h * self.minimisers[0] / self.bandwidth)

    def checked(self, h: Array) -> Check:
        return self.levels[0].checked(h * self.minimisers[0] / self.bandwidth)


def extrapolate(summary: Summary, sample: Rows, smoother: Smoother, draws: Draws) -> Simex:
    """Simulate both levels, descend each, and extrapolate."""
    return _descended(*_simulated(summary, sample, smoother, draws), summary.grid.resolution.cells)


@compiled()
def _simulated(
    summary: Summary, sample: Rows, smoother: Smoother, draws: Draws
) -> tuple[LeaveOneOut, Check, tuple[Array, Array], Array]:
    """The levels, any failure, the bounds of the search, and the finest bandwidth resolved."""
    sds, kernel, step = standard_deviations(summary), smoother.kernel, summary.grid.axis.step
    sd, cells = sds.w * step, summary.grid.resolution.cells
    low, high = (end * step for end in _range(Spectrum.of(summary), smoother, sds.w))
    room = kernel.reach * high / kernel.support
    stacked = simulated_levels(summary, sample, smoother, draws, room, sd)

    spectrum = _ends(stacked.spectrum)[0]
    band = spectrum.band(kernel, low / spectrum.step)
    finest = jax.lax.stop_gradient(1.001 * low * band / spectrum.grid.resolution.top)
    check = sds.check.require(2 * finest < high, Status.GRID_TOO_COARSE, 4 * cells)
    if summary.grid.resolution.refinable and cells < _THOROUGH_CELLS:
        fine = jnp.maximum(low, high / (4 * jnp.sqrt(summary.effective_size)))
        wanted = jnp.minimum(cells * finest / fine, 0.8 * _THOROUGH_CELLS)
        check = check.require(finest <= fine, Status.GRID_TOO_COARSE, wanted)
    return stacked, check, (jnp.maximum(low, finest), high), finest


@compiled("cells")
def _descended(
    stacked: LeaveOneOut, check: Check, bounds: tuple[Array, Array], finest: Array, cells: int
) -> Simex:
    spectrum, smoother, high = _ends(stacked.spectrum)[0], stacked.smoother, bounds[1]
    first, second = _ends(
        jax.lax.map(lambda one: minimum_or_widest(one.replace(check=check, bounds=bounds)), stacked)
    )
    h1, h2, check = first.bandwidth, second.bandwidth, first.check.then(second.check)
    check = check.require(jnp.minimum(h1, h2) > finest, Status.GRID_TOO_COARSE, 3.2 * cells)
    h = jnp.minimum(_limited(spectrum, smoother, h1, jnp.log(h1 / h2)), high)

    one, two = (level.replace(check=check, bounds=bounds) for level in _ends(stacked))
    stretched = bounds[0] * h / h1, high * h / h1
    return Simex(check, stretched, (one, two), check.mask(jnp.stack([h1, h2])), check.mask(h))


def _limited(spectrum: Spectrum, smoother: Smoother, h: Array, log_factor: Array) -> Array:
    """h times the factor, which is smoothly held back if it would change the variance by much."""

    def log_variance(u: Array) -> Array:
        return jnp.log(smoother.variances(spectrum, jnp.exp(u) / spectrum.step)[0])

    most = -math.log(_MOST_CHANGE) / with_slope(log_variance, jnp.log(h))[1]
    usable = 1.01 * spectrum.smallest_bandwidth(smoother.kernel) * spectrum.step
    return jnp.maximum(h * jnp.exp(most * jnp.tanh(log_factor / most)), jnp.minimum(usable, h))


def _ends(stacked: Any) -> tuple[Any, Any]:
    return jax.tree.map(lambda x: x[0], stacked), jax.tree.map(lambda x: x[-1], stacked)


def _range(spectrum: Spectrum, smoother: Smoother, sd: Array) -> tuple[Array, Array]:
    """The bandwidths to search between, in cells, for a W of this sd."""
    kernel, typical = smoother.kernel, 1 / (2 * math.sqrt(math.pi) * sd)

    def excess(u: Array) -> Array:
        total, sampling = smoother.variances(spectrum, jnp.exp(u))
        return jnp.log((total - 0.9 * sampling) / (_MOST_VARIANCE[smoother.degree] * typical))

    high = 3.2 * sd / math.sqrt(kernel.second_moment or 4)
    floor = high / (16 * jnp.sqrt(spectrum.effective_size))
    floor = jnp.maximum(floor, 1.02 * spectrum.smallest_bandwidth(kernel))
    low = jnp.exp(falling_root(excess, jnp.log(high / 6), jnp.log(floor))[0])
    # A wider kernel would reach across a gap that the grid has shortened.
    room = 8.1 if kernel.rings or is_double(spectrum.dtype) else 1.27
    spans = spectrum.grid.axis.gap * (0.8 if kernel.support > 1 else 1) * kernel.support
    return low, jnp.maximum(jnp.minimum(high, spans / (room * kernel.reach)), 2 * low)


def detail(noise: Noise) -> int:
    """How much finer than usual the first grid is. With no error the search goes far lower."""
    return 4 if isinstance(noise, Exact) else 1


def simex(
    w: Any,
    y: Any,
    noise: Noise,
    *,
    degree: int | None = None,
    kernel: Kernel | None = None,
    weights: Any = None,
    key: Array | None = None,
    draws: int | None = None,
    cells: int | None = None,
) -> Simex:
    """The criterion of `jd.kernel_regression`, whose arguments these are.

    Its minimiser is the SIMEX bandwidth. `levels` holds the two leave-one-out criteria, and
    `minimisers` their own minimisers. Each averages over `draws` sets of simulated errors: by
    default 6 for up to 256 rows, falling to 1 beyond 4,096.
    """
    smoother, sample = Smoother.of(kernel, degree), paired_sample(w, y, noise, weights)
    options = sample, smoother, Draws.of(sample, key, draws)
    return fit(
        extrapolate, sample, *options, cells=cells, kernel=smoother.kernel, detail=detail(noise)
    )
