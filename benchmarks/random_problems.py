"""Seeded random problems: each must end in a proper result or a named failure.

    python -m benchmarks.random_problems [estimator ...] [--count 10000] [--seeds 3 14]

n runs from 5 to 10,000, the unit from 1e-12 to 1e12, and the error's share of the variance up to
95%. Some problems have ties, a far outlier or uneven weights. One is ordinary if it has at least 30
effective rows, no outlier, and an error that makes up at most 70% of the sample's variance.
"""

import argparse
import collections
import itertools
import time
from typing import Any, NamedTuple

import jax
import numpy as np

import jdeconv as jd
from benchmarks.estimators import CURVES, MODELS, NAMES, TABLES, fitted, values

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "log-normal": lambda rng, n: rng.lognormal(0, 0.8, n),
    "t(3)": lambda rng, n: rng.standard_t(3, n),
    "uniform": lambda rng, n: rng.uniform(size=n),
    "two modes": lambda rng, n: rng.normal(size=n) + rng.choice([0, 6], n, p=[0.7, 0.3]),
    "exponential": lambda rng, n: rng.exponential(size=n),
}
RESPONSES = {
    "line": lambda rng, z: z + rng.normal(0, 0.5, len(z)),
    "wave": lambda rng, z: np.sin(2 * z) + rng.normal(0, 0.3, len(z)),
    "binary": lambda rng, z: 1.0 * (z > rng.logistic(0, 0.6, len(z))),
    "counts": lambda rng, z: 1.0 * rng.poisson(np.exp(np.tanh(z))),
}
P = np.linspace(0.1, 0.9, 9)


class Problem(NamedTuple):
    seed: int
    law: str
    traits: str
    ordinary: bool
    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    noise: Any
    weights: np.ndarray
    #: A second measurement of X, and of another variable that goes with it.
    again: np.ndarray
    z: np.ndarray


def problem(seed: int, berkson: bool = False, most: int = 10_000) -> Problem:
    rng = np.random.default_rng([9, seed])
    n, share = round(5 * (most / 5) ** rng.random()), rng.uniform(0, 0.95)
    shape, response = rng.choice(list(SHAPES)), rng.choice(list(RESPONSES))
    law = rng.choice(["normal", "laplace", "one sd a row"], p=[0.5, 0.3, 0.2])
    ties, outlier, weighted = rng.random(3) < [0.15, 0.1, 0.3]

    start = SHAPES[shape](rng, n)
    sd = np.sqrt(share / (1 - share)) * (rng.uniform(0.3, 1.6, n) if law == "one sd a row" else 1)
    u = sd * (rng.laplace(0, 0.5**0.5, n) if law == "laplace" else rng.normal(size=n))
    start = (start - np.median(start)) / start.std()
    x, w = (start + u, start) if berkson else (start, start + u)
    y = RESPONSES[response](rng, x) * 10 ** rng.uniform(-6, 6)
    own = np.random.default_rng([10, seed])
    errors = own.laplace(0, 0.5**0.5, (2, n)) if law == "laplace" else own.normal(size=(2, n))
    again, z = np.stack([x, x / 2 + own.normal(size=n)]) + sd * errors
    if ties:
        step = w.std() * rng.uniform(0.05, 1.0)
        w, again = (np.round(column / step) * step for column in (w, again))
    weights = rng.exponential(size=n) * (rng.random(n) < 0.9) if weighted else np.ones(n)
    ordinary = not outlier and weights.sum() ** 2 > 30 * np.sum(weights**2)
    ordinary = ordinary and np.mean(sd**2) <= 0.7 * np.cov(w, aweights=weights)
    if outlier:
        w[0] = w.std() * rng.choice([-1, 1]) * 10 ** rng.uniform(1, 6)

    unit, shift = 10 ** rng.uniform(-12, 12), rng.choice([0, 10, 100]) * rng.normal()
    noise = (jd.noise.Laplace if law == "laplace" else jd.noise.Normal)(sd=sd * unit)
    flags = itertools.compress(("ties", "outlier", "weights"), (ties, outlier, weighted))
    traits = f"n={n} {shape}, {response}, {law}, {share:.0%} error, unit {unit:.0e} {[*flags]}"
    x, w, again, z = (unit * (column + shift) for column in (x, w, again, z))
    return Problem(seed, law, traits, ordinary, x, w, y, noise, weights, again, z)


def verdict(name: str, case: Problem) -> str:
    """ "proper", the start of a failure's message, or in capitals what is wrong with the result."""
    options = {"weights": case.weights}
    options |= {"point_mass": np.median(case.x)} if name == "point_mass" else {}
    try:
        fit = fitted(name, case.w, case.y, case.noise, case.again, case.z, **options)
    except ValueError as error:
        return " ".join(word for word in str(error).split() if word.isalpha())[:32]
    if name in TABLES:
        return _of_table(name, fit, case)
    x, fit = np.quantile(case.x, P), fit.marginal(0) if name == "joint" else fit
    if name in CURVES:
        curve, slack = np.asarray(fit.predict(np.r_[x, 1e3 * x[:2]])), 1e-4 * np.abs(case.y).max()
        if not np.isfinite(curve).all():
            return "NOT FINITE"
        return "proper" if np.ptp([*curve, *case.y]) <= np.ptp(case.y) + slack else "SPIKE"
    quantiles, pdf = np.asarray(fit.quantile(P)), np.asarray(fit.pdf(x))
    if not np.isfinite([*quantiles, *pdf, fit.mean(), fit.var()]).all():
        return "NOT FINITE"
    # A quantile is only as exact as its last few bits.
    slack = 4 * np.abs(np.spacing(quantiles)).astype(float) + 1e-30
    below, above = (np.asarray(fit.cdf(quantiles + side * slack)) for side in (-1, 1))
    if pdf.min() < 0 or np.any(below > P + 1e-3) or np.any(above < P - 1e-3):
        return "IMPROPER"
    # No shape here has over two modes, so its rises and falls add up to at most four peaks.
    dense = np.asarray(fit.pdf(np.linspace(x[0], x[-1], 400)))
    # In the Berkson model, tied W with small errors do make spikes.
    if case.ordinary and "berkson" not in name and np.abs(np.diff(dense)).sum() > 6 * dense.max():
        return "SPIKY"
    return "FAR OFF" if case.ordinary and np.abs(fit.cdf(x) - P).max() > 0.5 else "proper"


def _of_table(name: str, fit: Any, case: Problem) -> str:
    """The slope should be within a few standard errors of that for X itself."""
    slope, error = np.asarray(values(fit, None))
    if not (np.isfinite([*fit.params, *fit.bse]).all() and error > 0):
        return "NOT FINITE"
    if not case.ordinary:
        return "proper"
    kind = name if name in ("logistic", "poisson", "cox") else "glm"
    try:
        exact = fitted(kind, case.x, case.y, jd.noise.Exact(), weights=case.weights)
    except ValueError:
        return "proper"
    # Where the truth is not the model's line, the two slopes may differ by a share of their size.
    true, spread = np.asarray(values(exact, None))
    return "FAR OFF" if abs(slope - true) > 5 * (error + spread) + abs(true) / 2 else "proper"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES + MODELS)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, nargs="+", help="run only these problems")
    parser.add_argument("--most", type=int, default=10_000, help="rows; 256 compiles least")
    options = parser.parse_args()

    def kind(case: Problem) -> Any:
        return case.law, int(np.log(max(len(case.w) - 1, 255)) / np.log(4))

    for name in options.names:
        cases = [
            problem(seed, "berkson" in name, options.most)
            for seed in options.seeds or range(options.count)
        ]
        counts, start = collections.Counter[tuple[str, bool]](), time.perf_counter()
        # Problems that share programs run together, since a process can hold only so many.
        for _, alike in itertools.groupby(sorted(cases, key=kind), kind):
            for case in alike:
                counts[outcome := verdict(name, case), case.ordinary] += 1
                if outcome != "proper":
                    mark = "ordinary" if case.ordinary else "hard"
                    print(f"  {name} {case.seed} {mark}: {outcome}: {case.traits}", flush=True)
            jax.clear_caches()
        print(f"{name}, {time.perf_counter() - start:.0f} s")
        for (outcome, ordinary), count in counts.most_common():
            print(f"{count:8} {'ordinary' if ordinary else 'hard':9}{outcome}", flush=True)


if __name__ == "__main__":
    main()
