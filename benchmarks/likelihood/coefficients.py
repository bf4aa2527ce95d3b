"""The accuracy of `glm` and `cox`.

    python -m benchmarks.likelihood.coefficients {panel,shapes,noise,counts,cox,framingham} ...

`panel` and `framingham` read the folder in JDECONV_REFERENCE_DIR.
"""

import argparse
import importlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import jdeconv as jd

#: Draws with mean 0 and variance 1.
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "gamma": lambda rng, n: (rng.gamma(2, size=n) - 2) / 2**0.5,
    "two peaks": lambda rng, n: 2 * (rng.random(n) < 0.3) - 0.6 + rng.normal(0, 0.4, n),
    "t(4)": lambda rng, n: rng.standard_t(4, n) / 2**0.5,
    "uniform": lambda rng, n: rng.uniform(-(3**0.5), 3**0.5, n),
    "log-normal": lambda rng, n: (rng.lognormal(0, 0.7, n) - 1.2776) / 1.016,
}
NOISES = {
    "normal": lambda rng, x: rng.normal(size=len(x)),
    "skewed": lambda rng, x: rng.exponential(size=len(x)) - 1,
    "uneven": lambda rng, x: rng.normal(size=len(x)) * np.exp(np.clip(x, -3, 3) / 2 - 0.25),
}
#: Factors with mean 1, by which a count's mean varies beyond what the predictors say.
EXCESSES = {
    "none": lambda rng, n: 1.0,
    "gamma": lambda rng, n: rng.gamma(2, 0.5, n),
    "log-normal": lambda rng, n: rng.lognormal(-0.125, 0.5, n),
    "30% zeros": lambda rng, n: (rng.random(n) < 0.7) / 0.7,
}
SLOPES = {"normal": 1.0, "binomial": 1.0, "poisson": 0.3}


def sample(rng: Any, shape: str, n: int, sd: float) -> tuple[Any, ...]:
    """x, w and two covariates, on which x depends."""
    z = np.c_[rng.normal(size=n), rng.random(n) < 0.5]
    x = z @ [0.4, -0.4] + SHAPES[shape](rng, n)
    return x, x + sd * rng.normal(size=n), z


def response(rng: Any, family: str, x: Any, z: Any, noise: str = "normal") -> Any:
    link = SLOPES[family] * x + z @ [0.3, 0.3] - 0.5
    if family == "normal":
        return link + 0.6 * NOISES[noise](rng, x)
    return (
        rng.binomial(1, special.expit(link)) if family == "binomial" else rng.poisson(np.exp(link))
    )


def scored(fit: Any, truth: float, place: int = 1) -> dict[str, float]:
    low, high = np.asarray(fit.conf_int())[place]
    error = float(fit.params[place]) - truth
    return {"bias": error / truth, "square": error**2, "covers": low <= truth <= high}


def panel(_: argparse.Namespace) -> None:
    folder = Path(os.environ["JDECONV_REFERENCE_DIR"]) / "panel"
    sys.path.insert(0, str(folder))
    module, rows = importlib.import_module("coefficients"), []
    peers = pd.read_csv(folder / "coefficients_peers.csv", index_col=["cell", "replicate"])
    for cell, r in itertools.product(module.cells(), range(module.REPLICATES)):
        _, w, y, z = module.draw(cell, r)
        fit = jd.glm(w, y, jd.noise.Normal(sd=cell.sd), covariates=z, family=cell.family)
        truth = module.TRUTH[cell.family][1]
        labels = {"shape": cell.shape.name, "family": cell.family, "sd": cell.sd, "n": cell.n}
        rows.append(labels | scored(fit, truth) | dict((peers.loc[cell.index, r] - truth) ** 2))
    table = pd.DataFrame(rows)
    cells = table.groupby(["shape", "family", "sd", "n"]).mean()
    ratios = np.log(
        cells[["square", "calibration", "simex", "naive"]].div(cells.known_shape, axis=0)
    )
    print("Mean squared error over that with the true shape given:\n", np.exp(ratios.mean()))
    print(np.exp(ratios.groupby(["shape", "family"]).mean()).round(2))
    print(
        "Worst cells, over regression calibration:", (cells.square / cells.calibration).nlargest()
    )
    print("Coverage:", table.covers.mean(), table.groupby(["shape", "family"]).covers.mean())


def shapes(options: argparse.Namespace) -> None:
    _simulate(options, itertools.product(SHAPES, SLOPES, ["normal"]))


def noise(options: argparse.Namespace) -> None:
    kinds = ["skewed", "uneven"]
    _simulate(options, itertools.product(["normal", "gamma", "two peaks"], ["normal"], kinds))


def _simulate(options: argparse.Namespace, cells: Any) -> None:
    rows, law = [], jd.noise.Normal(sd=0.8)
    for (shape, family, kind), r in itertools.product(cells, range(options.replicates)):
        rng = np.random.default_rng([options.seed, r])
        x, w, z = sample(rng, shape, options.n, 0.8)
        fit = jd.glm(w, response(rng, family, x, z, kind), law, covariates=z, family=family)
        rows.append({"shape": shape, "family": family, "noise": kind} | scored(fit, SLOPES[family]))
    table = pd.DataFrame(rows).groupby(["shape", "family", "noise"], sort=False).mean()
    print(table.assign(rmse=table.pop("square") ** 0.5).round(3))


def counts(options: argparse.Namespace) -> None:
    """Overdispersed counts, with an exposure that goes with X."""
    rows, law = [], jd.noise.Normal(sd=0.8)
    cells = itertools.product(EXCESSES, [1, 30], ["normal", "gamma"], range(options.replicates))
    for excess, mean, shape, r in cells:
        rng = np.random.default_rng([options.seed, r])
        x, w, z = sample(rng, shape, options.n, 0.8)
        offset = np.log(mean) + 0.2 * x + rng.normal(0, 0.3, options.n)
        y = rng.poisson(np.exp(0.3 * x + z @ [0.3, -0.3] + offset) * EXCESSES[excess](rng, len(x)))
        fit = jd.glm(w, y, law, covariates=z, family="poisson", offset=offset)
        rows.append({"excess": excess, "mean": mean} | scored(fit, 0.3))
    table = pd.DataFrame(rows).groupby(["excess", "mean"], sort=False).mean()
    print(table.assign(rmse=table.pop("square") ** 0.5).round(3))


def cox(options: argparse.Namespace) -> None:
    """A hazard ratio of 2 for each sd, errors as large as X, and about half the rows censored."""
    rows = []
    for shape, r in itertools.product(["normal", "gamma", "two peaks"], range(options.replicates)):
        rng = np.random.default_rng([options.seed, r])
        x, z = SHAPES[shape](rng, 3000), rng.normal(size=(3000, 2))
        time, end = rng.exponential(2**-x * np.exp(-0.3 * z[:, 0])), rng.exponential(size=3000)
        w, law = x + rng.normal(size=3000), jd.noise.Normal(sd=1.0)
        fit = jd.cox(w, np.minimum(time, end).round(2), time < end, law, covariates=z)
        naive = {"naive bias": scored(fit.naive, np.log(2), 0)["bias"]}
        rows.append({"shape": shape} | scored(fit, np.log(2), 0) | naive)
    print(pd.DataFrame(rows).groupby("shape", sort=False).mean().round(3))


def framingham(_: argparse.Namespace) -> None:
    men = pd.read_csv(Path(os.environ["JDECONV_REFERENCE_DIR"]) / "data" / "framingham.csv")
    tens = np.c_[men.SBP21 + men.SBP22, men.SBP31 + men.SBP32] / 20
    covariates = men[["AGE", "CHOLEST2", "SMOKE"]]
    print(jd.glm(tens, men.FIRSTCHD, covariates=covariates, family="binomial").summary())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (panel, shapes, noise, counts, cox, framingham)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=18)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
