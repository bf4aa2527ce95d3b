"""The standard error of a slope on a long-run mean, beside the slope's spread over samples.

python -m benchmarks.likelihood.two_stage [samples]
"""

import sys

import numpy as np
from scipy import special

import jdeconv as jd

SUBJECTS, SLOPE = 1000, 2


def fitted(seed: int) -> tuple[float, float]:
    """The slope and its standard error, from two recalls of which half are zeros."""
    rng, shape = np.random.default_rng([7, seed]), (SUBJECTS, 2)
    often, much = special.expit(rng.normal(size=SUBJECTS)), np.exp(rng.normal(0, 0.5, SUBJECTS))
    amounts = much[:, None] * rng.lognormal(-0.125, 0.5, shape)
    recalls = amounts * (rng.random(shape) < often[:, None])
    fit = jd.glm(recalls, SLOPE * often * much + rng.normal(0, 0.5, SUBJECTS))
    return float(fit.params[1]), float(fit.bse[1])


if __name__ == "__main__":
    slopes, errors = np.transpose([fitted(seed) for seed in range(int((sys.argv[1:] or [150])[0]))])
    print(f"mean {slopes.mean():.3f}, spread {slopes.std(ddof=1):.3f}")
    print(f"root mean square standard error {np.sqrt(np.mean(errors**2)):.3f}")
    print(f"coverage {np.mean(np.abs(slopes - SLOPE) < 1.96 * errors):.0%}")
