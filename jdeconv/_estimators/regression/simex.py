"""The SIMEX bandwidth (Delaigle and Hall 2008).

Fresh errors are added once, W* = W + U*, and again, W** = W* + U**. h₁ is best for predicting y at
W from (W*, y), and h₂ at W* from (W**, y). W is to X as W* is to W, so h = h₁² / h₂.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import is_double, smoothstep
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check, Status
from jdeconv._estimators.regression.leave_one_out import (
    HeldOut,
    LeaveOneOut,
    frequencies,
    read,
    tabulate,
)
from jdeconv._estimators.regression.local_polynomial import Smoother
from jdeconv._estimators.regression.response import (
    centred_response,
    column_y,
    minimum_or_widest,
    paired_sample,
)
from jdeconv._estimators.spread import spread
from jdeconv._laws.families import Exact
from jdeconv._laws.kernels import Kernel
from jdeconv._laws.noise import Noise
from jdeconv._optim.roots import falling_root, with_slope
from jdeconv._optim.tune import Criterion, Tuned, minimise
from jdeconv._summary.fitting import fit
from jdeconv._summary.grid import Resolution
from jdeconv._summary.sample import Rows, Sample
from jdeconv._summary.spectrum import Spectrum
from jdeconv._summary.summary import Summary, summarise
from jdeconv._summary.survey import Layout

# Below the best bandwidth, the variance of a deconvolution climbs a cliff. Two limits keep chance
# from stepping over it: on the variance that the error adds, relative to that of y, and on the
# factor by which extrapolating may change the variance.
_MOST_VARIANCE, _MOST_CHANGE = 0.02, 1.3


class Draws(Pytree):
    """The simulated errors, which stay fixed while the bandwidth moves."""

    key_data: Array | None
    count: int = static()

    @classmethod
    def of(cls, sample: Sample, key: Array | None, count: int | None = None) -> Self:
        """By default there are fewer draws for more rows, which average out by themselves."""
        if count is None:
            count = 1 + sum(more for most, more in _MORE_DRAWS if len(sample.w) <= most)
        if operator.index(count) < 1:
            raise ValueError(f"draws must be 1 or more, but got {count}.")
        data = None if key is None else jax.random.key_data(key)
        return cls(data, 1 if isinstance(sample.noise, Exact) else count)

    def errors(self, rows: Rows) -> Array:
        """Centred errors of shape (levels, draws, rows). With no error the levels are the same."""
        given = self.key_data
        key = jax.random.key(0) if given is None else jax.random.wrap_key_data(given)
        keys = jax.random.split(key, (1 if isinstance(rows.noise, Exact) else 2, self.count))
        # A row's draw is then the same at either precision, and however the rows are padded.
        law = rows.noise.replace(sd=rows.noise.sd.astype(jnp.float32))
        draws = jax.vmap(jax.vmap(lambda key: law.standard_sample(key, rows.w.shape)))(keys)
        return rows.noise.sd * draws.astype(rows.w.dtype) - rows.noise.mean


_MORE_DRAWS = ((256, 2), (1024, 2), (4096, 1))


class SimexTuned(Tuned):
    """`bandwidth` is extrapolated. `levels` has each level's own search, with h₁ and h₂."""

    levels: tuple[Tuned, Tuned]


class Simex(Criterion):
    """Called on a bandwidth, this is its first level. `levels` has both, and `tune` uses both."""

    stacked: LeaveOneOut
    #: The bandwidth below which the grid, and not the variance, ends the search.
    finest: Array

    @property
    def levels(self) -> tuple[LeaveOneOut, LeaveOneOut]:
        """The criteria whose minimisers are h₁ and h₂."""
        first, second = _ends(self.stacked)
        return self._bounded(first), self._bounded(second)

    def value(self, h: Array) -> Array:
        return self.levels[0].value(h)

    def checked(self, h: Array) -> Check:
        return self.levels[0].checked(h)

    def minimised(self, search: Callable[[Criterion], Tuned]) -> SimexTuned:
        searches = jax.lax.map(
            lambda level: minimum_or_widest(self._bounded(level), search), self.stacked
        )
        (first, second), level = _ends(searches), self.levels[0]
        spectrum, h1, h2 = level.spectrum, first.bandwidth, second.bandwidth

        def log_variance(u: Array) -> Array:
            return jnp.log(level.smoother.variances(spectrum, jnp.exp(u) / spectrum.step)[0])

        most = -math.log(_MOST_CHANGE) / with_slope(log_variance, jnp.log(h1))[1]
        h = h1 * jnp.exp(most * jnp.tanh(jnp.log(h1 / h2) / most))
        usable = spectrum.smallest_bandwidth(level.smoother.kernel) * spectrum.step
        h = jnp.clip(h, jnp.minimum(1.01 * usable, h1), self.bounds[1])

        check = first.check.then(second.check)
        resolved = jnp.minimum(h1, h2) > self.finest
        cells = 2 * spectrum.grid.resolution.cells
        check = check.require(resolved, Status.GRID_TOO_COARSE, 0.8 * cells)
        rest = first.scan, first.scan_values, first.path, first.steps
        return SimexTuned(check, check.mask(h), check.mask(level.value(h)), *rest, (first, second))

    def _bounded(self, level: LeaveOneOut) -> LeaveOneOut:
        low, high = self.bounds
        return level.replace(check=self.check, bounds=(jnp.maximum(low, self.finest), high))

    @classmethod
    def of(cls, summary: Summary, sample: Sample, smoother: Smoother, draws: Draws) -> Self:
        """The criterion for these data."""
        scale, kernel, step = spread(summary), smoother.kernel, summary.grid.axis.step
        low, high = _range(Spectrum.of(summary), smoother, scale.w)
        period = summary.grid.resolution.size + kernel.reach * high / kernel.support
        stacked = _levels(summary, sample, smoother, draws, period * step, scale.w * step)

        spectrum, low, high = _ends(stacked.spectrum)[0], low * step, high * step
        band = spectrum.band(kernel, low / spectrum.step)
        finest = jax.lax.stop_gradient(1.001 * low * band / spectrum.grid.resolution.top)
        cells = 4 * summary.grid.resolution.cells
        check = scale.check.require(2 * finest < high, Status.GRID_TOO_COARSE, cells)
        return cls(check, (low, high), stacked, finest)


def _ends(stacked: Any) -> tuple[Any, Any]:
    return jax.tree.map(lambda x: x[0], stacked), jax.tree.map(lambda x: x[-1], stacked)


def _range(spectrum: Spectrum, smoother: Smoother, sd: Array) -> tuple[Array, Array]:
    """The bandwidths to search between, in cells, for a W of this sd."""
    kernel, typical = smoother.kernel, 1 / (2 * math.sqrt(math.pi) * sd)

    def excess(u: Array) -> Array:
        total, sampling = smoother.variances(spectrum, jnp.exp(u))
        return jnp.log((total - 0.9 * sampling) / (_MOST_VARIANCE * typical))

    high = 3.2 * sd / math.sqrt(kernel.second_moment or 4)
    floor = high / (4 * jnp.sqrt(spectrum.effective_size))
    floor = jnp.maximum(floor, 1.02 * spectrum.smallest_bandwidth(kernel))
    low = jnp.exp(falling_root(excess, jnp.log(high / 6), jnp.log(floor))[0])
    # A wider kernel would reach across a gap that the grid has shortened.
    room = 8.1 if kernel.rings or is_double(spectrum.dtype) else 1.27
    spans = spectrum.grid.axis.gap * (0.8 if kernel.support > 1 else 1) * kernel.support
    return low, jnp.maximum(jnp.minimum(high, spans / (room * kernel.reach)), 2 * low)


def _levels(
    summary: Summary, sample: Sample, smoother: Smoother, draws: Draws, period: Array, sd: Array
) -> LeaveOneOut:
    """Both levels, stacked, on a grid of length `period`."""
    axis, rows = summary.grid.axis, sample.rows()
    rows = rows.keep(rows.present & (rows.noise.sd <= 1.001 * summary.noise.sd[-1]))
    v = rows.weights / jax.lax.stop_gradient(rows.weights.max())
    y = column_y(rows) - centred_response(summary)[0]

    errors, half = draws.errors(rows), jax.lax.stop_gradient(period / 2)
    w = jnp.broadcast_to(axis.place(rows.unbiased) * axis.step, errors[:1].shape)
    stages = jnp.clip(jnp.concatenate([w, w + jnp.cumsum(errors, 0)]), -half, half)

    sizes, one = jax.lax.stop_gradient(summary.noise.sd), jnp.ones_like(half)
    layout = Layout(
        Check.passed(), -half[None], half[None], jnp.inf * one, sizes[0], sizes[-1], one
    )
    cells, levels = summary.grid.resolution.cells, min(len(sizes), 32)
    resolution = Resolution(2 * cells, levels, order=8, refine=3 if is_double(w.dtype) else 1)

    def spectra(source: Array) -> tuple[Spectrum, Spectrum]:
        moved = sample.replace(
            w=source + rows.noise.mean, noise=rows.noise, weights=v, y=y, offset=0 * one
        )
        drawn = summarise(moved, layout, resolution)
        return Spectrum.of(drawn), Spectrum.of(drawn, drawn.response)

    sources, responses = jax.vmap(jax.vmap(spectra))(stages[1:])
    spectrum = jax.tree.map(lambda x: x[0, 0], sources)
    grid, kernel, t = spectrum.grid, smoother.kernel, frequencies(spectrum.grid)
    # Beyond the widest usable band, 1 / φ_U could overflow. No kernel looks there.
    widest = spectrum.band(kernel, jnp.maximum(spectrum.smallest_bandwidth(kernel), 1e-3))
    usable = jnp.minimum(t, jax.lax.stop_gradient(widest))
    observed, observed_y = jax.vmap(jax.vmap(lambda *pair: [s.observed(usable) for s in pair]))(
        sources, responses
    )
    pooling, stages = spectrum.pooling(usable), stages / spectrum.step

    # Rows count less in the tails, and where their error swamps the spread of W.
    width = sd / spectrum.step
    blurred = observed[0].mean(0).sum(-1) * jnp.exp(-0.5 * (0.35 * width * t) ** 2) * (t == usable)
    density = read(tabulate(grid, blurred)[None, None], stages[:-1].ravel()).reshape(errors.shape)
    weight = v * smoothstep(density * width / 0.05) / (1 + (rows.noise.sd / sd) ** 4)
    weight /= weight.sum((1, 2), keepdims=True)
    between = grid.between_levels(rows) if sample.per_row else (None, None)

    def level(psi: Array, psi_y: Array, target: Array, source: Array, weight: Array) -> LeaveOneOut:
        ys, shares, (first, across) = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (draws.count, *x.shape)), (y, v / v.sum(), between)
        )
        held = HeldOut(target, target - source, ys, shares, weight, first, across)
        return LeaveOneOut(
            Check.passed(), (one, one), smoother, spectrum, psi, psi_y, pooling, held
        )

    psi, psi_y = (observed * pooling).sum(-1), (observed_y * pooling).sum(-1)
    return jax.vmap(level)(psi, psi_y, stages[:-1], stages[1:], weight)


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

    `jd.tune` minimises both of its `levels`, and extrapolates. Each level averages over `draws`
    sets of simulated errors: by default 6 for up to 256 rows, falling to 1 beyond 4,096.
    """
    smoother, sample = Smoother.of(kernel, degree), paired_sample(w, y, noise, weights)
    options = sample, smoother, Draws.of(sample, key, draws)
    return fit(_criterion, sample, *options, cells=cells, kernel=smoother.kernel)


@jax.jit
def _criterion(summary: Summary, sample: Sample, smoother: Smoother, draws: Draws) -> Simex:
    criterion = Simex.of(summary, sample, smoother, draws)
    # Ask for a finer grid now if `tune` would need one, while the rows are still at hand.
    search = jax.lax.stop_gradient(criterion).minimised(minimise).check
    coarse = search.status == Status.GRID_TOO_COARSE
    return criterion.replace(check=criterion.check.then(Check(jnp.where(coarse, search.record, 0))))
