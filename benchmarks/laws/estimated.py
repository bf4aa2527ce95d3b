"""The error of `density` with an estimated error law, over its error with the true one.

Each design has 2,000 rows, and either 10,000 calibration errors or two replicates a row.
Usage: python -m benchmarks.laws.estimated [samples a design] [seed] [estimator]
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import signal, stats

import jdeconv as jd
from benchmarks import panel

ROWS, CALIBRATION = 2000, 10_000
#: var(U) / var(X), where U is the error of w.
RATIOS = (0.1, 0.5, 1.0)
TARGETS = [t for t in panel.TARGETS if t.name in ("normal", "kurtotic", "bimodal", "chisq3")]
#: Each law, and whether it is symmetric.
ERRORS = {
    "normal": (stats.Normal(), True),
    "uniform": (stats.Uniform(a=-1, b=1), True),
    "beta(2, 2)": (stats.make_distribution(stats.beta)(a=2, b=2), True),
    "t(3)": (stats.make_distribution(stats.t)(df=3), True),
    "two-peaked": (stats.Mixture([stats.Normal(mu=mu, sigma=0.4) for mu in (-1, 1)]), True),
    "beta(2, 5)": (stats.make_distribution(stats.beta)(a=2, b=5), False),
    "log-normal": (stats.exp(stats.Normal(sigma=0.75)), False),
}
_STEP = 0.004
_GRID = _STEP * np.arange(-25_000, 25_001)
_T = np.linspace(0, 60, 6001)


class Known(jd.noise.Noise):
    """A centred law, tabulated finely enough to count as exact."""

    masses: Any
    totals: Any
    transform: Any

    def standard_cdf(self, z: Array) -> Array:
        return _read(self.totals, (z - _GRID[0]) / _STEP - 0.5)

    def standard_logpdf(self, z: Array) -> Array:
        return jnp.log(_read(self.masses, (z - _GRID[0]) / _STEP) / _STEP + 1e-30)

    def standard_cf(self, t: Array) -> Array:
        cf = _read(self.transform, jnp.abs(t) / _T[1])
        return jnp.where(t < 0, cf.conj(), cf)

    @property
    def mean(self) -> float:
        return 0.0


class KnownSymmetric(Known):
    symmetric: ClassVar[bool] = True


def _read(table: Array, place: Array) -> Array:
    place, table = jnp.clip(place, 0, len(table) - 2), jnp.asarray(table)
    index = place.astype(int)
    return table[index] + (place - index) * (table[index + 1] - table[index])


def true_law(law: Any, symmetric: bool, replicates: int) -> Known:
    """That of the mean of one or two replicates, standardised."""
    edges = np.append(_GRID - _STEP / 2, _GRID[-1] + _STEP / 2) * replicates**0.5
    masses = np.diff(law.cdf(law.mean() + law.standard_deviation() * edges))
    if replicates == 2:
        masses = np.maximum(signal.fftconvolve(masses, masses, "same"), 0)
    cf = signal.czt(masses, len(_T), np.exp(1j * _STEP * _T[1])) * np.exp(1j * _T * _GRID[0])
    kind = KnownSymmetric if symmetric else Known
    return kind(1.0, masses, np.cumsum(masses), cf.real if symmetric else cf)


def ratios(name: str, replicates: int, samples: int, seed: int, estimator: Callable) -> list[float]:
    """For each design, the mean integrated squared error over that with the true law."""
    (law, symmetric), found = ERRORS[name], []
    known, rng = true_law(law, symmetric, replicates), np.random.default_rng([seed, replicates])

    def errors(*shape: int) -> np.ndarray:
        return (law.sample(shape, rng=rng) - law.mean()) / law.standard_deviation()

    for target, ratio in itertools.product(TARGETS, RATIOS):
        cell, totals = panel.Cell(0, target, "normal", ratio, ROWS), np.zeros(2)
        for _ in range(samples):
            x, sd = target.sample(rng, ROWS), cell.error_sd
            matrix = x[:, None] + sd * replicates**0.5 * errors(ROWS, replicates)
            if replicates == 1:
                w, noise = matrix[:, 0], jd.noise.from_sample(sd * errors(CALIBRATION))
            else:
                w, noise = jd.noise.from_replicates(matrix)
            fits = (estimator(w, one) for one in (noise, known.replace(sd=np.float64(sd))))
            totals += [panel.ise(cell, fit.pdf(cell.grid)) for fit in fits]
        found.append(totals[0] / totals[1])
    return found


def main(samples: str = "20", seed: str = "0", estimator: str = "density") -> None:
    print("| Errors | Law from | Geometric mean | Worst design |\n|---|---|---|---|")
    designs = [f"{target.name}, {ratio}" for target, ratio in itertools.product(TARGETS, RATIOS)]
    for name, (_, symmetric) in ERRORS.items():
        for replicates, source in [(1, "sample"), (2, "replicates")][: 1 + symmetric]:
            found = ratios(name, replicates, int(samples), int(seed), getattr(jd, estimator))
            mean, worst = stats.gmean(found), f"{max(found):.2f} ({designs[np.argmax(found)]})"
            print(f"| {name} | {source} | {mean:.2f} | {worst} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
