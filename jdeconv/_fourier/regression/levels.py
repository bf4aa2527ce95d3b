"""The simulated samples of SIMEX, summarised once for every bandwidth."""

import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.chunks import map_chunks
from jdeconv._base.numerics import is_double, smoothstep
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check
from jdeconv._fourier.regression.leave_one_out import (
    HeldOut,
    LeaveOneOut,
    frequencies,
    read,
    tabulate,
)
from jdeconv._fourier.regression.local_polynomial import Smoother
from jdeconv._fourier.regression.response import centred_response, extremes
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.families import Exact
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import CHUNK, Chunk, Rows, column_y
from jdeconv._summary.grid import Resolution
from jdeconv._summary.summary import Summary, build_summary

# Each pair adds draws for samples of up to so many rows.
_MORE_DRAWS = ((256, 2), (1024, 2), (4096, 1))


class Draws(Pytree):
    """The simulated errors, which stay fixed while the bandwidth moves."""

    key_data: Array | None
    count: int = static()

    @classmethod
    def of(cls, sample: Rows, key: Array | None, count: int | None = None) -> Self:
        """By default there are fewer draws for more rows, which average out by themselves."""
        if count is None:
            count = 1 + sum(more for most, more in _MORE_DRAWS if len(sample.w) <= most)
        if operator.index(count) < 1:
            raise ValueError(f"draws must be 1 or more, but got {count}.")
        data = None if key is None else jax.random.key_data(key)
        return cls(data, 1 if isinstance(sample.noise, Exact) else count)

    def errors(self, rows: Chunk) -> Array:
        """Centred errors of shape (levels, draws, rows). With no error the levels are the same."""
        given = self.key_data
        key = jax.random.key(0) if given is None else jax.random.wrap_key_data(given)
        keys = jax.random.split(key, (1 if isinstance(rows.noise, Exact) else 2, self.count))
        # A row's draw is then the same at either precision, and however the rows are padded.
        law = rows.noise.replace(sd=rows.noise.sd.astype(jnp.float32))
        draws = jax.vmap(jax.vmap(lambda key: law.standard_sample(key, rows.w.shape)))(keys)
        return rows.noise.sd * draws.astype(rows.w.dtype) - rows.noise.mean


def simulated_levels(
    summary: Summary, sample: Rows, smoother: Smoother, draws: Draws, room: Array, sd: Array
) -> LeaveOneOut:
    """Both levels, stacked, on a grid that is longer than the range of W by `room`."""
    axis, rows = summary.grid.axis, summary.counted(sample)
    v, y = rows.weights, column_y(rows) - centred_response(summary)[0]

    # The period leaves a trace in the criterion, so it follows the data under differentiation too.
    w, errors = axis.place(rows.unbiased) * axis.step, draws.errors(rows)
    low, high = extremes(w, rows.present)
    w, half = jnp.broadcast_to(w - (low + high) / 2, errors[:1].shape), (high - low + room) / 2
    stages = jnp.clip(jnp.concatenate([w, w + jnp.cumsum(errors, 0)]), -half, half)

    sizes, one = jax.lax.stop_gradient(summary.noise.sd), jnp.ones_like(half)
    # The margin keeps rounding from leaving out the rows of the largest sd.
    ends = sizes[0], 1.001 * sizes[-1]
    layout = Layout(Check.passed(), -half[None], half[None], -half, jnp.inf * one, *ends, one)
    cells, levels = summary.grid.resolution.cells, min(len(sizes), 32)
    resolution = Resolution(2 * cells, levels, order=8, refine=3 if is_double(w.dtype) else 1)

    def each(function: Callable[..., Any]) -> Callable[..., Any]:
        """`vmap`, or a loop for long columns, which then take less memory and scatter faster."""
        if len(v) <= CHUNK:
            return jax.vmap(function)
        return lambda *stacks: jax.lax.map(lambda one: function(*one), stacks)

    def spectra(source: Array) -> tuple[Spectrum, Spectrum]:
        moved = sample.replace(
            w=source + rows.noise.mean, noise=rows.noise, weights=v, y=y, offset=0 * one
        )
        drawn = build_summary(moved, layout, resolution)
        return Spectrum.of(drawn), Spectrum.of(drawn, drawn.response)

    sources, responses = each(each(spectra))(stages[1:])
    spectrum = jax.tree.map(lambda x: x[0, 0], sources)
    grid, kernel, t = spectrum.grid, smoother.kernel, frequencies(spectrum.grid)
    # Beyond the widest usable band, 1 / φ_U could overflow. No kernel looks there.
    widest = spectrum.band(kernel, jnp.maximum(spectrum.smallest_bandwidth(kernel), 1e-3))
    usable = jnp.minimum(t, jax.lax.stop_gradient(widest))
    observed, observed_y = jax.vmap(jax.vmap(lambda *pair: [s.observed(usable) for s in pair]))(
        sources, responses
    )
    pooling = spectrum.pooling(usable)

    # Rows count less in the tails, and where their error swamps the spread of W.
    width = sd / spectrum.step
    blurred = observed[0].mean(0).sum(-1) * jnp.exp(-0.5 * (0.35 * width * t) ** 2) * (t == usable)
    density = tabulate(grid, blurred)[None, None]
    between = grid.between_levels(rows) if sample.per_row else (None, None)

    def level(psi: Array, psi_y: Array, target: Array, source: Array) -> LeaveOneOut:
        target, source = target / spectrum.step, source / spectrum.step
        height = map_chunks(lambda z, _: read(density, z)[0], target.ravel(), CHUNK)
        weight = v * smoothstep(height.reshape(target.shape) * width / 0.05)
        weight /= 1 + (rows.noise.sd / sd) ** 4
        weight /= weight.sum()
        ys, shares, (first, across) = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (draws.count, *x.shape)), (y, v / v.sum(), between)
        )
        held = HeldOut(target, target - source, ys, shares, weight, first, across)
        held = held.thinned(resolution.size)
        return LeaveOneOut(
            Check.passed(), (one, one), smoother, spectrum, psi, psi_y, pooling, held
        )

    psi, psi_y = (observed * pooling).sum(-1), (observed_y * pooling).sum(-1)
    return each(level)(psi, psi_y, stages[:-1], stages[1:])
