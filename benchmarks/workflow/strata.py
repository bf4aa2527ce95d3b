"""Compare standard errors under `strata` and `clusters` with R's survey, which this needs."""

from typing import Any

import jax
import numpy as np
from scipy import stats

import jdeconv as jd
from benchmarks.workflow.surveys import mean_and_total, simulated

REFITS = 2000
NAMES = "Mean", "Total", "Difference of two groups", "A group's mean", "A group's total", "t"


def overall(w: Any, group: Any, weights: Any) -> np.ndarray:
    means = [np.average(w, weights=weights * (group == label)) for label in (0, 1)]
    return np.append(mean_and_total(w, weights), means[1] - means[0])


def main() -> None:
    ratios = []
    for seed, (table, figures) in enumerate(simulated("strata.R")):
        (w, weights, strata, clusters, group), (*errors, freedom) = table.T, map(float, figures)
        design = {"weights": weights, "strata": strata, "clusters": clusters}
        options = design | {"key": jax.random.key(seed), "refits": REFITS, "bias_rate": None}
        found = jd.interval(overall, w, group, **options)
        _, groups = jd.interval(mean_and_total, w, by=group, **options)
        t = (found.high - found.estimate)[0] / found.standard_error[0]
        ours = np.r_[found.standard_error, groups[1].standard_error, t]
        ratios.append(ours / [*errors, stats.t.ppf(0.975, freedom)])
    print(f"Ours over R's, in {len(ratios)} surveys. Chance is ±{(2 * REFITS) ** -0.5:.3f}.")
    for name, x in zip(NAMES, np.transpose(ratios), strict=True):
        print(f"{name:26}{x.mean():.3f}, from {x.min():.3f} to {x.max():.3f}")


if __name__ == "__main__":
    main()
