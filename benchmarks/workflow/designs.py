"""How often 95% intervals cover under a survey design, for a difference, and as bands.

    python -m benchmarks.workflow.designs [strata difference cdf curve] [--refits 39]

X is normal or a gamma(4) with variance 1, and the errors are normal with sd 0.5.
"""

import argparse
from typing import Any

import jax
import numpy as np
from scipy import stats

import jdeconv as jd

NOISE, SKEWED = jd.noise.Normal(sd=0.5), stats.gamma(4, scale=0.5)
#: An interval, and what it should cover.
Study = tuple[Any, Any]


def measured(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + 0.5 * rng.normal(size=len(x))


def strata(rng: np.random.Generator, **options: Any) -> Study:
    """The median and a tail share. 15 strata have 2 clusters each, of 10 to 30 rows.

    The strata hold a quarter of the variance of X, and the clusters a tenth.
    """
    means = stats.norm.ppf((np.arange(15) + 0.5) / 15) / 2
    shares = 1 + np.arange(15) % 3 / 2
    cluster = np.repeat(np.arange(30), rng.integers(10, 31, 30))
    x = means[cluster // 2] + rng.normal(0, 0.1**0.5, 30)[cluster]
    w = measured(x + rng.normal(0, 0.65**0.5, len(x)), rng)
    grid = np.linspace(-1, 1, 2001)
    cdf = np.average(stats.norm.cdf(grid[:, None], means, 0.75**0.5), 1, shares)

    def statistic(w: Any, weights: Any) -> Any:
        fit = jd.density(w, NOISE, weights=weights)
        return fit.quantile(0.5), fit.sf(1.0)

    design = {"strata": cluster // 2, "clusters": cluster % 2, "weights": shares[cluster // 2]}
    return jd.interval(statistic, w, **design, **options), [np.interp(0.5, cdf, grid), 1 - cdf[-1]]


def difference(rng: np.random.Generator, **options: Any) -> Study:
    """In the median and a tail share, between a normal and a skewed group of about 300 rows."""
    group, normal = rng.random(600) < 0.5, stats.norm(1.5)
    w = measured(np.where(group, SKEWED.rvs(600, rng), normal.rvs(600, rng)), rng)

    def statistic(w: Any, group: Any) -> Any:
        fits = (jd.density(w[rows], NOISE) for rows in (group, ~group))
        return np.subtract(*([fit.quantile(0.5), fit.sf(3.0)] for fit in fits))

    truth = SKEWED.median() - normal.median(), SKEWED.sf(3) - normal.sf(3)
    return jd.interval(statistic, w, group, **options), truth


def cdf(rng: np.random.Generator, **options: Any) -> Study:
    """A band at 19 points, from the 5th to the 95th percentile of a skewed X, with 500 rows."""
    p = np.arange(1, 20) / 20
    at, w = SKEWED.ppf(p), measured(SKEWED.rvs(500, rng), rng)
    return jd.interval(lambda w: jd.density(w, NOISE).cdf(at), w, simultaneous=True, **options), p


def curve(rng: np.random.Generator, **options: Any) -> Study:
    """A band for sin x at 19 points within ±1.5, with 250 rows. Y has noise of sd 0.3."""
    x, at = rng.normal(size=250), np.linspace(-1.5, 1.5, 19)
    columns = measured(x, rng), np.sin(x) + rng.normal(0, 0.3, 250)

    def statistic(w: Any, y: Any) -> Any:
        return jd.regression(w, y, NOISE).predict(at)

    return jd.interval(statistic, *columns, simultaneous=True, **options), np.sin(at)


DESIGNS = {design.__name__: design for design in (strata, difference, cdf, curve)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--refits", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print("| Design | Covered | Mean width | Failed refits |\n" + "|---" * 4 + "|")
    for name in options.designs:
        covered, widths, failed = [], [], 0
        for seed in range(options.first_seed, options.first_seed + options.studies):
            rng, key = np.random.default_rng([2027, seed]), jax.random.key(seed)
            found, truth = DESIGNS[name](rng, key=key, refits=options.refits)
            low, high = np.array(tuple(found))
            covered.append((low <= truth) & (truth <= high))
            widths.append(high - low)
            failed += int(found.failed)
        if name in ("cdf", "curve"):
            covered, widths = np.all(covered, 1, keepdims=True), np.mean(widths, 1, keepdims=True)
        shares = ", ".join(f"{share:.1%}" for share in np.mean(covered, 0))
        sizes = ", ".join(f"{width:.3f}" for width in np.mean(widths, 0))
        print(f"| {name} | {shares} | {sizes} | {failed} |", flush=True)


if __name__ == "__main__":
    main()
