"""The accuracy of `density` and `regression` on the families that set none of their constants.

    python -m benchmarks.likelihood.unseen densities|curves|lines [--save FILE] [--against FILE]

A gain is the other method's mean error over ours, on the same samples, as a geometric mean over
designs. To compare with another version, run it there with --save, and here with --against.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import jdeconv as jd
from benchmarks.likelihood import problems

SAMPLES = 4


def mean_error(fit: Callable[..., Any], samples: list[Any], truth: np.ndarray) -> float:
    """NaN if a sample is refused, as by `kde` where the error seems to be all of the spread."""
    try:
        return float(np.mean([(np.asarray(fit(sample)) - truth) ** 2 for sample in samples]))
    except ValueError:
        return np.nan


def density_row(family: str, seed: int) -> dict[str, Any]:
    samples, noise, (x, truth) = problems.density_design(family, seed, SAMPLES)
    ours, other = (
        mean_error(lambda w, fit=fit: fit(w, noise).pdf(x), samples, truth)
        for fit in (jd.density, jd.kde)
    )
    kind = "real columns" if "/" in family else family
    return {"family": family, "kind": kind, "n": len(samples[0]), "ours": ours, "other": other}


def densities() -> list[dict[str, Any]]:
    """Against the plug-in `kde`."""
    real = list(problems.real_columns(False))[::4]
    designs = [*itertools.product(problems.UNSEEN, range(20)), *itertools.product(real, range(4))]
    return list(itertools.starmap(density_row, designs))


def curve_row(family: str, seed: int) -> dict[str, Any]:
    samples, noise, at, truth, kind = problems.curve_design(family, seed, SAMPLES)
    ours, other = (
        mean_error(lambda rows, fit=fit: fit(*rows, noise).predict(at), samples, truth)
        for fit in (jd.regression, jd.kernel_regression)
    )
    return {"family": family, "kind": kind, "n": len(samples[0][0]), "ours": ours, "other": other}


def curves() -> list[dict[str, Any]]:
    """Against `kernel_regression`."""
    return list(itertools.starmap(curve_row, itertools.product(problems.UNSEEN_CURVES, range(25))))


def corrected_line(w: np.ndarray, y: np.ndarray, sd: float, at: np.ndarray) -> np.ndarray:
    """The method of moments, with the variance of X kept above a twentieth of that of w."""
    slope = np.cov(w, y)[0, 1] / max(w.var(ddof=1) - sd**2, w.var(ddof=1) / 20)
    return y.mean() + slope * (at - w.mean())


def line_row(shape: str, n: int, sd: float, scatter: float) -> dict[str, Any]:
    """The error is taken at the rows' own X, for the curve does not go on beyond them."""
    rng, noise = np.random.default_rng([2034, n]), jd.noise.Normal(sd=sd)
    x = rng.normal(size=(60, n)) if shape == "normal" else rng.uniform(-1.75, 1.75, (60, n))
    u, e = rng.normal(size=(2, 60, n))
    samples, zero = list(zip(x + sd * u, x + scatter * e, x, strict=True)), np.zeros(n)
    ours = mean_error(lambda s: jd.regression(*s[:2], noise).predict(s[2]) - s[2], samples, zero)
    other = mean_error(lambda s: corrected_line(*s[:2], sd, s[2]) - s[2], samples, zero)
    kind = f"sd {sd}, scatter {scatter}"
    return {"family": shape, "kind": kind, "n": n, "ours": ours, "other": other}


def lines() -> list[dict[str, Any]]:
    """Against the line corrected by moments."""
    designs = itertools.product(("normal", "uniform"), (15, 40, 100), (0.1, 0.5), (0.25, 1))
    return list(itertools.starmap(line_row, designs))


def main() -> None:
    studies = {study.__name__: study for study in (densities, curves, lines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--save")
    parser.add_argument("--against")
    options = parser.parse_args()
    table = pd.DataFrame(studies[options.study]())
    if options.save:
        table.to_csv(options.save)
    others = table[["other"]]
    if options.against:
        others = others.assign(saved=pd.read_csv(options.against).ours)
    logs = np.log(others.div(table.ours, axis=0))
    print(
        studies[options.study].__doc__, "Refused:", table[["ours", "other"]].isna().sum().to_dict()
    )
    print("all", np.exp(logs.mean()).round(3).to_dict())
    for level in (table.kind, pd.cut(table.n, [0, 30, 100, 1000, 10**4, 10**5])):
        print(np.exp(logs.groupby(level, observed=True).mean()).round(2).to_string())
    print(np.exp(logs.groupby(table.family).mean()).nsmallest(6, "other").round(2).to_string())


if __name__ == "__main__":
    main()
