"""`from_asymmetry` against the R package deconvolve, neither of which is told the error law.

Each design has 500 rows, and an error with a quarter of the variance of X. The score is the mean
integrated squared error of the density of X, times 1,000. deconvolve takes many seconds a sample,
so its scores are kept in `peer_asymmetry.csv`, and `peer` renews them.
Usage: python -m benchmarks.laws.asymmetry [ours | peer] [samples a design] [seed]
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import jdeconv as jd

ROWS, ERROR_SD, GRID = 500, 0.5, np.linspace(-4, 8, 481)
_GAMMA = stats.make_distribution(stats.gamma)
TARGETS = {
    "chi-squared(3)": _GAMMA(a=1.5),
    "chi-squared(8)": _GAMMA(a=4.0),
    "log-normal": stats.exp(stats.Normal(sigma=0.6)),
    "two-peaked": stats.Mixture([_GAMMA(a=2.0), _GAMMA(a=3.0) + 6], weights=[0.7, 0.3]),
}
DESIGNS = list(itertools.product(TARGETS, ["normal", "laplace"]))
PEER = Path(__file__).with_name("peer_asymmetry.csv")


def standard(name: str) -> tuple[Any, float, float]:
    law = TARGETS[name]
    return law, float(law.mean()), float(law.standard_deviation())


def sample(design: int, index: int, seed: int) -> np.ndarray:
    (name, error), rng = DESIGNS[design], np.random.default_rng([seed, design, index])
    law, mean, sd = standard(name)
    u = rng.normal(size=ROWS) if error == "normal" else rng.laplace(scale=0.5**0.5, size=ROWS)
    return (law.sample(ROWS, rng=rng) - mean) / sd + ERROR_SD * u


def score(design: int, pdf: Any) -> float:
    law, mean, sd = standard(DESIGNS[design][0])
    return 1000 * np.trapezoid((np.asarray(pdf) - sd * law.pdf(mean + sd * GRID)) ** 2, GRID)


def peer(samples: int, seed: int) -> None:
    cases = list(itertools.product(range(samples), range(len(DESIGNS))))
    with tempfile.TemporaryDirectory() as folder, PEER.open("w") as out:
        np.savetxt(f"{folder}/w", [sample(design, index, seed) for index, design in cases])
        np.savetxt(f"{folder}/grid", GRID)
        command = ["Rscript", Path(__file__).with_suffix(".R"), f"{folder}/w", f"{folder}/grid"]
        print("seed,design,index,score,seconds", file=out)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            for (index, design), line in zip(cases, run.stdout, strict=True):
                seconds, *pdf = map(float, line.split())
                row = f"{seed},{design},{index},{score(design, pdf):.4g},{seconds:.3g}"
                print(row, file=out, flush=True)


def ours(samples: int, seed: int) -> None:
    kept = np.genfromtxt(PEER, delimiter=",", names=True)
    kept = kept[(kept["seed"] == seed) & (kept["index"] < samples)]
    print("| X | Errors | Refused | Error sd | `density` | `kde` | deconvolve | Ignoring |")
    print("|---" * 8 + "|")
    seconds = []
    for design, (name, error) in enumerate(DESIGNS):
        found, theirs = [], kept[kept["design"] == design]
        for index in range(samples):
            w, start = sample(design, index, seed), time.process_time()
            try:
                noise = jd.noise.from_asymmetry(w)
            except ValueError:
                continue
            fits = [jd.density(w, noise).pdf(GRID).block_until_ready()]
            seconds.append(time.process_time() - start)
            fits += [jd.kde(w, law).pdf(GRID) for law in (noise, jd.noise.Exact())]
            *scores, naive = (score(design, pdf) for pdf in fits)
            other = theirs["score"][theirs["index"] == index]
            found.append([noise.sd, *scores, other[0] if len(other) else np.nan, naive])
        sd, *means = np.mean(found, 0)
        figures = " | ".join(f"{mean:.1f}" for mean in means)
        print(f"| {name} | {error} | {samples - len(found)} | {sd:.2f} | {figures} |", flush=True)
    print(f"Median CPU seconds of the law and `density`: {np.median(seconds):.3f}")
    if len(kept):
        print(f"Those of deconvolve, when its scores were kept: {np.median(kept['seconds']):.1f}")


def main(who: str = "ours", samples: str = "5", seed: str = "0") -> None:
    {"ours": ours, "peer": peer}[who](int(samples), int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
