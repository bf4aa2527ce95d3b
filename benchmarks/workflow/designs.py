"""How often 95% intervals cover under a survey design, for a difference, and as bands.

    python -m benchmarks.workflow.designs [strata difference cdf curve] [--refits 47]

X is normal or a gamma(4) with variance 1, and the errors are normal with sd 0.5.
"""

import argparse
import functools
from typing import Any

import jax
import numpy as np
from scipy import stats

import jdeconv as jd

NOISE, NORMAL, SKEWED = jd.noise.Normal(sd=0.5), stats.norm(1.5), stats.gamma(4, scale=0.5)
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


def two_groups(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About 500 rows of a normal X and as many of a skewed one, and which are the skewed."""
    skewed = rng.random(1000) < 0.5
    return measured(np.where(skewed, SKEWED.rvs(1000, rng), NORMAL.rvs(1000, rng)), rng), skewed


@functools.lru_cache(1024)
def fitted(w: bytes) -> Any:
    """`difference` and `cdf` see the same resamples, and share their fits."""
    return jd.density(np.frombuffer(w), NOISE)


def difference(rng: np.random.Generator, **options: Any) -> Study:
    """Between the two groups, in the median and a tail share."""

    def statistic(w: Any, skewed: Any) -> Any:
        fits = (fitted(w[rows].tobytes()) for rows in (skewed, ~skewed))
        return np.subtract(*([fit.quantile(0.5), fit.sf(3.0)] for fit in fits))

    truth = SKEWED.median() - NORMAL.median(), SKEWED.sf(3) - NORMAL.sf(3)
    return jd.interval(statistic, *two_groups(rng), **options), truth


def cdf(rng: np.random.Generator, **options: Any) -> Study:
    """A band for the skewed group, at 17 points from its 10th to its 90th percentile."""
    at = SKEWED.ppf(p := np.arange(2, 19) / 20)

    def statistic(w: Any, skewed: Any) -> Any:
        return fitted(w[skewed].tobytes()).cdf(at)

    return jd.interval(statistic, *two_groups(rng), simultaneous=True, **options), p


def curve(rng: np.random.Generator, **options: Any) -> Study:
    """A band for 10 + sin x at 19 points within ±1.5, with 250 rows. Y has noise of sd 0.3.

    The 10 keeps the band away from 0 and ±1, which would take 64 more fits to rule out as bounds.
    """
    x, at = rng.normal(size=250), np.linspace(-1.5, 1.5, 19)
    columns = measured(x, rng), 10 + np.sin(x) + rng.normal(0, 0.3, 250)

    def statistic(w: Any, y: Any) -> Any:
        return jd.regression(w, y, NOISE).predict(at)

    return jd.interval(statistic, *columns, simultaneous=True, **options), 10 + np.sin(at)


DESIGNS = {design.__name__: design for design in (strata, difference, cdf, curve)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--refits", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    studies: dict[str, list[Study]] = {name: [] for name in options.designs}
    for seed in range(options.first_seed, options.first_seed + options.studies):
        for name, made in studies.items():
            rng, key = np.random.default_rng([2027, seed]), jax.random.key(seed)
            made.append(DESIGNS[name](rng, key=key, refits=options.refits))
    print("| Design | Covered | Mean width | Failed refits |\n" + "|---" * 4 + "|")
    for name, made in studies.items():
        found, truth = zip(*made, strict=True)
        low, high = np.array([tuple(one) for one in found]).swapaxes(0, 1)
        covered, widths = (low <= truth) & (truth <= high), high - low
        failed = sum(int(one.failed) for one in found)
        if name in ("cdf", "curve"):
            covered, widths = covered.all(1, keepdims=True), widths.mean(1, keepdims=True)
        shares = ", ".join(f"{share:.1%}" for share in np.mean(covered, 0))
        sizes = ", ".join(f"{width:.3f}" for width in np.mean(widths, 0))
        print(f"| {name} | {shares} | {sizes} | {failed} |", flush=True)


if __name__ == "__main__":
    main()
