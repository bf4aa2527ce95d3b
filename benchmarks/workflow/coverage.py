"""How often 95% intervals cover three percentiles and a tail share, and how wide they are.

    python -m benchmarks.workflow.coverage [--estimator density] [--studies 400]

X has variance 1, and the errors are normal with variance 0.5. The tail share is 0.15. For a curve,
Y is sin X plus noise of sd 0.3, and the entries are its values at those four points.
"""

import argparse
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jdeconv as jd
from benchmarks.estimators import CURVES, fitted

TARGETS = {"normal": stats.norm(), "gamma(2)": stats.gamma(2, scale=0.5**0.5)}
NOISE, P, SHARE = jd.noise.Normal(sd=0.5**0.5), np.array([0.1, 0.5, 0.9]), 0.15


def study(name: str, target: Any, n: int, seed: int, **options: Any) -> Any:
    """An interval, and the truth."""
    at = target.ppf([*P, 1 - SHARE])

    def statistic(w: Any, y: Any) -> Any:
        fit = fitted(name, w, y, NOISE)
        return fit.predict(at) if name in CURVES else jnp.append(fit.quantile(P), fit.sf(at[-1]))

    rng = np.random.default_rng([2027, n, seed])
    x = target.rvs(n, random_state=rng)
    w, y = x + NOISE.sd * rng.normal(size=n), np.sin(x) + rng.normal(0, 0.3, n)
    found = jd.interval(statistic, w, y, key=jax.random.key(seed), **options)
    return found, np.sin(at) if name in CURVES else np.append(at[:-1], SHARE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimator", dest="name", default="density")
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--refits", type=int)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 500])
    options = vars(parser.parse_args())
    seeds = range(options.pop("studies"))
    print("| X | n | 10th | 50th | 90th | Tail share | Failed refits |\n" + "|---" * 7 + "|")
    for n, (label, target) in itertools.product(options.pop("rows"), reversed(TARGETS.items())):
        studies = (study(target=target, n=n, seed=seed, **options) for seed in seeds)
        found, truth = zip(*studies, strict=True)
        low, high = np.array([tuple(one) for one in found]).swapaxes(0, 1)
        columns = zip(((low <= truth) & (truth <= high)).mean(0), (high - low).mean(0), strict=True)
        cells = (f"{covered:.1%}, {width:.3f} |" for covered, width in columns)
        print(
            f"| {label} | {n:,} |", *cells, sum(int(one.failed) for one in found), "|", flush=True
        )


if __name__ == "__main__":
    main()
