"""How often 95% intervals from `draws`, and posterior intervals, cover the truth.

    python -m benchmarks.likelihood.draws [density] [curve] [posterior] [--studies 400]
    python -m benchmarks.likelihood.draws curve --develop 0.5 1 2

`--develop` tries values of that name's constant in tuned.json, on the training families alone.
"""

import argparse
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.likelihood import problems
from jdeconv._likelihood.tuned import TUNED

P, DRAWS = np.array([0.1, 0.5, 0.9]), 500
COLUMNS = {
    "density": ["Median", "Tail share", "10th", "90th", "Mean"],
    "curve": ["At the 10th", "At the median", "At the 90th"],
    "posterior": ["95%", "90%", "90%, by `quantile`", "90%, in the worst twentieth of samples"],
}


def covered(draws: Any, truth: Any) -> np.ndarray:
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return (low <= truth) & (truth <= high)


def density(rng: Any, truth: Any, n: int, sd: float, _: Any) -> np.ndarray:
    """The tail share is 0.15."""
    w = truth.quantile(rng.random(n)) + sd * rng.normal(size=n)
    draws = jd.density(w, jd.noise.Normal(sd=sd)).draws(jax.random.key(rng.integers(2**30)), DRAWS)
    (low, middle, high), ends = np.transpose(draws.quantile(P)), truth.quantile(P)
    found = np.stack([middle, draws.sf(truth.quantile(0.85)), low, high, draws.mean()], 1)
    return covered(found, [ends[1], 0.15, ends[0], ends[2], np.average(truth.x, None, truth.pdf)])


def curve(rng: Any, truth: Any, n: int, sd: float, shapes: Any) -> np.ndarray:
    x, at, a, b = truth.quantile(rng.random(n)), truth.quantile(P), rng.random(), rng.normal(0, 0.5)
    shape, size = rng.choice(list(shapes.values())), problems.between(rng, 0.3, 1)
    response = problems.RESPONSES[rng.choice(["normal", "normal", "binary", "skewed"])]
    w, y = x + sd * rng.normal(size=n), 1.0 * response(rng, x, shape(x, a, b), size)[1]
    fit = jd.regression(w, y, jd.noise.Normal(sd=sd))
    draws = fit.draws(jax.random.key(rng.integers(2**30)), DRAWS).predict(at)
    return covered(draws, response(rng, at, shape(at, a, b), size)[0])


def posterior(rng: Any, truth: Any, n: int, sd: float, _: Any) -> np.ndarray:
    x, noise = truth.quantile(rng.random(n)), jd.noise.Normal(sd=sd)
    rows = jd.density(w := x + sd * rng.normal(size=n), noise).posterior(w, noise)
    ends = rows.interval(0.95), rows.interval(0.9), (rows.quantile(0.05), rows.quantile(0.95))
    return np.array([np.mean((low <= x) & (x <= high)) for low, high in np.array(ends)])


def designs(name: str, develop: bool) -> Iterator[tuple[str, list[str], int, tuple[float, float]]]:
    """A title, the families of X, n, and the range of the error's variance. X's is about 1."""
    sizes = (50,) if name == "posterior" else (500, 5000) if name == "density" else (1000,)
    wide = (0.5, 2.5) if name == "posterior" else (0.1, 1)
    for n in sizes:
        if develop:
            yield "training", list(problems.TRAINING), n, wide
            continue
        yield "unseen families", list(problems.UNSEEN), n, wide
        for family in ("normal", "gamma") * (name != "curve"):
            yield family, [family], n, (1, 1) if name == "posterior" else (0.5, 0.5)


def table(name: str, studies: int, develop: bool) -> None:
    shapes = problems.TRAINING_CURVES if develop else problems.UNSEEN_CURVES
    for title, families, n, variances in designs(name, develop):
        found = []
        for seed in range(studies):
            rng = np.random.default_rng([2034, develop, zlib.crc32(title.encode()), n, seed])
            truth = problems.truth_of(families[seed % len(families)], rng)
            sd = problems.between(rng, *variances) ** 0.5
            found.append(globals()[name](rng, truth, n, sd, shapes))
        worst = [np.quantile(np.array(found)[:, 1], 0.05)] if name == "posterior" else []
        cells = (f"{share:.1%} |" for share in [*np.mean(found, 0), *worst])
        print(f"| {title} | {n:,} |", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(COLUMNS))
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--develop", type=float, nargs="+")
    options = parser.parse_args()
    for name in options.names:
        print("| X | n |", " | ".join(COLUMNS[name]), "|")
        for value in options.develop or [TUNED["draws"][name]]:
            TUNED["draws"][name] = value
            jax.clear_caches()
            table(name, options.studies, bool(options.develop))


if __name__ == "__main__":
    main()
