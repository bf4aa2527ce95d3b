"""Evidence from any observation: rows whose likelihoods lie alike and are as wide form a pool.

A pool's likelihood is the mean of its rows'. Where rows can be averaged, as counts can, it is the
likelihood of their mean, which spares evaluating each row at each node.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import cell_of, computed_once, lookup, matmul, smoothstep
from jdeconv._base.pytree import static
from jdeconv._base.roots import with_slope
from jdeconv._base.splines import add_stencils
from jdeconv._laws.observation import Location
from jdeconv._likelihood.evidence import Evidence, Sizes, log_size
from jdeconv._likelihood.histogram import counted
from jdeconv._likelihood.lattice import KNOTS, Lattice
from jdeconv._likelihood.locating import filled, first_present
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Chunk, Rows

# Widths are 3 sinh(group / 4) cells. A group's pools lie a sixth of that apart: 1 to 16 cells.
_GROUPS, _KNEE, _RISE, _POOLS_A_WIDTH = 26, 3.0, 0.25, 6
_SELECTIONS, _CHUNK = 32, 1024
# A third of the mass at the far end of a hidden stretch is then as unlikely as a 4.5 sd event.
_HIDDEN_COST = 30


class Pools(Lattice):
    """A row is shared between two groups by its width, and two pools of each by its centre."""

    #: Whether more groups take the rows that bound X on one side only: one for each side, or if
    #: the rows' sizes matter, one for each side and width.
    one_sided: bool = static()
    sized: bool = static(default=False)

    @property
    def bin_of(self) -> np.ndarray:
        places = [np.linspace(0, self.mesh.bins - 1, size) for size in self._sizes()]
        return np.concatenate(places).round().astype(int)

    def added(self, chunk: Chunk, first: Any, values: Array, columns: int) -> Array:
        (position, width, side), sizes = self._in_cells(chunk.noise.locate(chunk.w)), self._sizes()
        rank = jnp.log(width / _KNEE + jnp.sqrt(1 + (width / _KNEE) ** 2)) / _RISE
        lowest, rise = cell_of(computed_once(jnp.minimum(rank, _GROUPS - 1)), _GROUPS - 1)
        position = computed_once(jnp.clip(position / (self.mesh.bins - 1), 0, 1))
        sums, starts = jnp.zeros(sizes.sum() * columns, rise.dtype), np.cumsum(sizes) - sizes
        for i, across in enumerate((1 - rise, rise)):
            sided = _GROUPS * (side > 0) + lowest + i if self.sized else side > 0
            group = jnp.where(side == 0, lowest + i, _GROUPS + sided)
            last, start = (lookup(jnp.asarray(x, jnp.int32), group) for x in (sizes - 1, starts))
            pool = jnp.clip((position * last).astype(jnp.int32), 0, last - 1)
            for j, along in enumerate((pool + 1 - position * last, position * last - pool)):
                corner, share = (start + pool + j) * columns + first, computed_once(across * along)
                sums = add_stencils(sums, corner[:, None], values * share[:, None])
        return sums.reshape(-1, columns)

    def evidence(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        law, example = rows.noise.law, rows.noise.example
        floor = jnp.diff(self.mesh.nodes).min() * self.mesh.units.unit * law.additive

        def summand(chunk: Chunk) -> tuple[int, Array]:
            w, law = filled(chunk, example)
            logs = [log_size(size, floor) for size in law.size().values() if self.sized]
            if law.averages:
                return 0, jnp.stack([jnp.ones_like(w), w, *law.columns().values(), *logs], 1)
            return 0, jnp.column_stack([self._likelihood(law, w, chunk.noise.locate(w)).T, *logs])

        columns = 2 + len(law.columns()) if law.averages else len(self.mesh.nodes)
        chunk = CHUNK if law.averages else _CHUNK
        sums = self.tabulate(rows, layout, columns + self.sized, summand, chunk)
        sums, logs = sums[:, :columns], sums[:, -1]
        weights = sums[:, 0] if law.averages else sums.sum(1)
        # An empty pool is given the largest one's values, at no weight.
        used = weights > 1e-9
        likelihood = jnp.where(used[:, None], sums, sums[jnp.argmax(weights)])
        likelihood /= jnp.where(used, weights, weights.max())[:, None]
        if law.averages:
            _, w, *fields = likelihood.T
            law = law.with_columns(dict(zip(law.columns(), fields, strict=True)))
            likelihood = self._likelihood(law, w, law.locate(w)).T
        selection = self._selection(rows, layout) if any(law.hides) else None
        evidence = Evidence.of(rows_a_weight * weights, likelihood, selection, self._cost())
        return evidence.replace(
            sizes=_knotted(next(iter(law.size())), floor, logs, weights) if self.sized else None
        )

    def each_row(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        """Evidence in which every row stands for itself, under any law."""
        example = getattr(rows.noise, "example", None) or first_present(rows)

        def visit(chunk: Chunk) -> tuple[Array, Array, Array | None]:
            chunk, v = counted(chunk, layout)
            w, law = filled(chunk, example)
            location = (law if law.additive and not law.limits else chunk.noise).locate(w)
            chances = (self._chances(law) + 0 * v).T if any(law.hides) else None
            return v, self._likelihood(law, w, location or chunk.noise.locate(w)).T, chances

        v, likelihood, chances = rows.map(visit, _CHUNK)
        selection = None if chances is None else (v / v.sum(), chances)
        return Evidence.of(rows_a_weight * v, likelihood, selection, self._cost())

    def _cost(self) -> Any:
        return _HIDDEN_COST * self.mesh.hidden**2

    def _chances(self, law: Any) -> Array:
        """The chance that each row is recorded, at the nodes along the first axis."""
        chances = (self._rounded_limits(law) if law.additive else law).selection(self._x())
        # A sharp limit is blurred as a narrow row is, or a row could lie where none is kept.
        return chances + jnp.diff(jnp.pad(chances, ((1, 1), (0, 0)), "edge"), 2, 0) / 8

    def _likelihood(self, law: Any, w: Array, location: Any) -> Array:
        """Each row's likelihood at the nodes, which run along the first axis, with sum 1."""
        mesh, (position, width, side) = self.mesh, self._in_cells(location)
        # A likelihood that could fall between the nodes is replaced by a normal that cannot.
        wide = jnp.where(side == 0, smoothstep(2 * width - 1), 1)
        nodes = np.arange(len(mesh.nodes), dtype=w.dtype)[:, None] + mesh.margin
        narrow = -((nodes - position) ** 2) / (2 * width**2 + 0.5 * (1 - wide) + 1e-3)
        if law.limits and law.additive:
            law = self._rounded_limits(law)
            for sign, limit in ((-1, law.lower), (1, law.upper)):
                w = w if limit is None else jnp.where(side == sign, limit, w)
        log = law.log_prob(w, self._x())
        log = jnp.where(log > -1e30, log, 1e3 * jnp.maximum(narrow, -1e20) - 1e6)
        log = jnp.where(wide > 0, log, 0)
        found = jax.nn.softmax(wide * (log - log.max(0)) + (1 - wide) * narrow, 0)
        if not law.additive:
            return found
        # Where rounding is coarser than the error, the error's exact shape hardly matters.
        ends = mesh.rounding(mesh.units.place(location.centre))
        sd = location.width / mesh.units.unit
        z = (ends[:, None] - mesh.nodes[:, None]) / jnp.hypot(sd, mesh.widths[:, None] / 4)
        chances = jnp.diff(special.erf(z / math.sqrt(2)), axis=0)[0] + 1e-12
        rounded = (ends[1] - ends[0] > sd) & (jnp.diff(mesh.position(ends), axis=0)[0] > 1)
        return jnp.where(rounded & (side == 0), chances / chances.sum(0), found)

    def _rounded_limits(self, law: Any) -> Any:
        """An additive law whose limits are on W before any rounding."""
        units, kept = self.mesh.units, law.hides == (law.lower is not None, law.upper is not None)

        def moved(limit: Array, side: int) -> Array:
            z = units.place(limit)
            shift = self.mesh.rounding.moved(z, side, kept) - z
            return limit + jnp.where(jnp.isfinite(limit), shift, 0) * units.unit

        given = {name: (getattr(law, name), side) for name, side in (("lower", -1), ("upper", 1))}
        return law.replace(**{k: moved(*x) for k, x in given.items() if x[0] is not None})

    def _selection(self, rows: Rows, layout: Layout) -> tuple[Array, Array]:
        """Shares of the rows and their chances of being recorded, pooled by their limits."""
        nodes = np.linspace(0, 1, len(self.mesh.nodes), dtype=rows.dtype)
        if not rows.noise.law.columns():
            return jnp.ones(1, rows.dtype), self._chances(rows.noise.law).T

        def visit(chunk: Chunk) -> Array:
            chunk, v = counted(chunk, layout)
            chances = self._chances(filled(chunk, rows.noise.example)[1]) + 1e-30 + 0 * v
            length, middle = chances.mean(0), matmul(nodes, chances) / chances.sum(0)
            cell, u = cell_of((_SELECTIONS - 1) * jnp.stack([length, middle]), _SELECTIONS - 1)
            sums = jnp.zeros((_SELECTIONS**2, len(nodes)), v.dtype)
            for i, j in np.ndindex(2, 2):
                share = v * (u[0] if i else 1 - u[0]) * (u[1] if j else 1 - u[1])
                first = (cell[0] + i) * _SELECTIONS + cell[1] + j
                blocks = (chances * (share / chances.sum(0))).T[:, None]
                sums = add_stencils(sums, first[:, None], blocks)
            return sums

        sums = rows.fold(visit, chunk=_CHUNK)
        return sums.sum(1) / sums.sum(), (sums + 1e-15) / (sums.max(1, keepdims=True) + 1e-15)

    def _x(self) -> Array:
        """The nodes as values of X, in a column."""
        return self.mesh.inner_nodes[:, None] * self.mesh.units.unit + self.mesh.units.home

    def _in_cells(self, location: Location) -> Location:
        units = self.mesh.units
        position, slope = with_slope(self.mesh.position, units.place(location.centre))
        width = jnp.minimum(slope * location.width / units.unit, 1e6)
        return Location(position, width, jnp.broadcast_to(location.side, position.shape))

    def _sizes(self) -> np.ndarray:
        pitches = np.clip(_KNEE * np.sinh(_RISE * np.arange(_GROUPS)) / _POOLS_A_WIDTH, 1, 16)
        pitches = np.append(pitches, np.tile(pitches if self.sized else 1, 2 * self.one_sided))
        return np.array([math.ceil((self.mesh.bins - 1) / p) + 1 for p in pitches], np.int32)


def _knotted(name: str, floor: Array, sums: Array, weights: Array) -> Sizes:
    """Each pool is shared between the two knots nearest to its mean log size."""
    mean, least = sums.sum() / weights.sum(), 1e-9 * weights.sum()
    values = (sums + least * mean) / (weights + least)
    reach = 3 * jnp.sqrt(matmul(weights, (values - mean) ** 2) / weights.sum() + 1e-6)
    low, high = jnp.maximum(values.min(), mean - reach), jnp.minimum(values.max(), mean + reach)
    values, knots = values.clip(low, high), np.arange(KNOTS, dtype=sums.dtype)
    step = (high - low + 1e-3) / (KNOTS - 1)
    membership = jax.nn.relu(1 - jnp.abs((values - low) / step - knots[:, None]))
    return Sizes(name, floor, values, jnp.stack([low, high]), low + step * knots, membership)
