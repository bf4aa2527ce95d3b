"""The accuracy of the Fourier regression estimators on the designs of `curves.py`.

    python -m benchmarks.fourier.regression [--samples 40] [--rows 250] [DEGREE ...]

Each mean integrated squared error (MISE) is over that many samples of 250 rows, or half as many of
2,500. The best fixed bandwidth is picked afterwards for each design, on those samples.
"""

import argparse
import csv
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.curves import CURVES, DESIGNS, PEER_DESIGNS, Design
from benchmarks.peer_regression import RESULTS

BANDWIDTHS = np.geomspace(0.04, 1.0, 34)
DEFAULT_DEGREE = 2


def samples(design: Design, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [design.sample(replicate) for replicate in range(count // (1 + (design.n > 250)))]


def mise(estimator: Callable[..., Any], design: Design, count: int) -> float:
    curves = [estimator(w, y, design.noise).predict(design.x) for w, y in samples(design, count)]
    return float(design.error(curves).mean())


@functools.partial(jax.jit, static_argnames="degree")
def _fixed(w: Any, y: Any, noise: Any, x: Any, degree: int) -> Any:
    def curve(h: Any) -> Any:
        return jd.kernel_regression(w, y, noise, degree=degree, bandwidth=h, cells=256).predict(x)

    return jax.vmap(curve)(jax.numpy.asarray(BANDWIDTHS))


def best_fixed(design: Design, degree: int, count: int) -> float:
    curves = [_fixed(w, y, design.noise, design.x, degree) for w, y in samples(design, count)]
    return float(np.nanmin(design.error(curves).mean(0)))


def ignoring_the_error(w: Any, y: Any, _: Any) -> Any:
    return jd.kernel_regression(w, y, jd.noise.Exact())


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))


def against_the_peer(estimator: Callable[..., Any]) -> str:
    """Our errors over those of `reg_deconvolve`, on the samples that it was given."""
    designs = {(design.curve, design.ratio): design for design in PEER_DESIGNS}
    pairs: dict[Design, list[tuple[float, float]]] = {}
    with RESULTS.open() as file:
        for row in csv.DictReader(file):
            design = designs[row["curve"], float(row["ratio"])]
            fit = estimator(*design.sample(int(row["replicate"])), design.noise)
            pair = float(design.error(fit.predict(design.x))), float(row["error"])
            pairs.setdefault(design, []).append(pair)
    ours, theirs = np.array([np.mean(errors, 0) for errors in pairs.values()]).T
    every = np.concatenate(list(pairs.values()))
    return (
        f"{geometric_mean(ours / theirs):.2f} (worst design {max(ours / theirs):.2f}; "
        f"lower in {np.sum(every[:, 0] < every[:, 1])} of {len(every)} samples)"
    )


def report(title: str, designs: Sequence[Design], errors: np.ndarray, base: np.ndarray) -> None:
    ratios = errors / base
    groups = {curve: [design.curve == curve for design in designs] for curve in CURVES}
    groups |= {
        f"n={n}": [design.n == n for design in designs] for n in sorted({d.n for d in designs})
    }
    parts = ", ".join(f"{name} {geometric_mean(ratios[kept]):.2f}" for name, kept in groups.items())
    print(f"{title}: {geometric_mean(ratios):.2f} ({parts}; worst {ratios.max():.2f})", flush=True)


def main(degrees: Sequence[int], count: int, designs: Sequence[Design]) -> None:
    naive = np.array([mise(ignoring_the_error, design, count) for design in designs])
    for degree in degrees:
        estimator = functools.partial(jd.kernel_regression, degree=degree)
        errors = np.array([mise(estimator, design, count) for design in designs])
        best = np.array([best_fixed(design, degree, count) for design in designs])
        if degree == DEFAULT_DEGREE:
            print("design, then MISE: default, best fixed bandwidth, error ignored")
            for design, *row in zip(designs, errors, best, naive, strict=True):
                print(*design[:4], *(f"{value:.4f}" for value in row), f"{row[0] / row[1]:.2f}")
        report(f"degree {degree} over its best fixed bandwidth", designs, errors, best)
        print(f"  designs above 1.5: {np.sum(errors > 1.5 * best)} of {len(designs)}")
        report(f"degree {degree} over the fit that ignores the error", designs, errors, naive)
        print(f"degree {degree} over reg_deconvolve: {against_the_peer(estimator)}", flush=True)
    errors = np.array([mise(jd.minimum_contrast_regression, design, count) for design in designs])
    report("minimum contrast over the fit that ignores the error", designs, errors, naive)
    print(
        f"minimum contrast over reg_deconvolve: {against_the_peer(jd.minimum_contrast_regression)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("degrees", nargs="*", type=int, default=range(4))
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--rows", type=int, help="keep only the designs of this size")
    options = parser.parse_args()
    main(options.degrees, options.samples, [d for d in DESIGNS if options.rows in (None, d.n)])
