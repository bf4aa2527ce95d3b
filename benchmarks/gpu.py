"""Check the default device's results against the CPU's, and time the jobs that suit a GPU.

    pip install . "jax[cuda12]"
    python -m benchmarks.gpu [--small] [job ...]

Each job is checked at a size that a CPU does in seconds, and then timed at its full size with the
data already on the device. The exit status is 1 if any result differs by over its tolerance.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

import jdeconv as jd
from benchmarks.harness import SD, X, data, seconds, shown

NOISE, ROWS = jd.noise.Normal(sd=SD), 250
# No job is timed after this many seconds, so that the run ends within ten minutes.
_LAST_START = 420


class Job(NamedTuple):
    """`call(*draw(size))`, and the sizes of the small form, the check and the timing."""

    draw: Callable[[int], tuple[Any, ...]]
    call: Callable[..., Any]
    sizes: tuple[int, int, int]
    unit: str
    #: The largest difference allowed, over the largest result.
    tolerance: float = 1e-3


def samples(count: int) -> tuple[Any, ...]:
    return (data(count * ROWS).w.reshape(count, ROWS),)


def batched(estimator: Callable[..., Any]) -> Callable[..., Any]:
    def curves(w: jax.Array) -> jax.Array:
        return jax.lax.map(lambda w: estimator(w, NOISE).pdf(X), w, batch_size=1000)

    return jax.jit(curves)


def study(n: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    x, z = rng.gamma(4, 1, n), rng.normal(size=(n, 2))
    return rng.normal(x, SD), rng.random(n) < special.expit(x / 2 - 2 + z @ [0.5, -0.5]), z


def logistic(w: Any, y: Any, z: Any) -> Any:
    fit = jd.glm(w, y, NOISE, covariates=z, family="binomial")
    return fit.params, fit.bse


def column(n: int) -> tuple[Any, ...]:
    return (drawn := data(n)).w_per_row, drawn.sds


def shrunken(w: Any, sds: Any) -> Any:
    fit = jd.density(w, noise := jd.noise.Normal(sd=sds))
    return fit.pdf(X), fit.posterior(w, noise).mean()


def cloud(n: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3)) + 4 * np.eye(4, 3)[rng.integers(4, size=n)]
    sds = rng.uniform(0.2, 1, (n, 3)).astype(np.float32)
    return rng.normal(x, sds), sds[..., None] ** 2 * np.eye(3, dtype=np.float32)


def joint(w: Any, cov: Any) -> Any:
    return jd.density(w, jd.noise.MultivariateNormal(cov), components=4).pdf(4 * np.eye(4, 3))


JOBS = {
    "kde": Job(samples, batched(jd.kde), (2, 100, 10**4), f"samples of {ROWS}"),
    "density": Job(samples, batched(jd.density), (2, 100, 10**4), f"samples of {ROWS}", 3e-3),
    "glm": Job(study, logistic, (ROWS, 10**5, 10**6), "rows"),
    "catalogue": Job(column, shrunken, (ROWS, 10**7, 10**7), "rows with their own sd", 3e-3),
    "joint": Job(cloud, joint, (ROWS, 10**5, 10**7), "rows of 3 variables"),
}


def placed(job: Job, size: int) -> list[jax.Array]:
    return jax.device_put([np.asarray(column, np.float32) for column in job.draw(size)])


def difference(job: Job, size: int) -> float:
    """Between the default device's results and the CPU's. It is NaN if either fails."""
    found = jax.tree.leaves(job.call(*placed(job, size)))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(job.call(*placed(job, size)))
    pairs = zip(map(np.asarray, found), map(np.asarray, expected), strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--small", action="store_true", help="sizes for a quick trial")
    options, start, failed = parser.parse_args(arguments), time.perf_counter(), False
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Job | Difference from the CPU | Size | First call | Warm |\n" + "|---" * 5 + "|")
    for name in options.names:
        job = JOBS[name]
        checked, size = job.sizes[:1] * 2 if options.small else job.sizes[1:]
        gap, times = difference(job, checked), (None, None)
        failed |= (wrong := not gap <= job.tolerance)
        if time.perf_counter() - start < _LAST_START:
            call = functools.partial(job.call, *placed(job, size))
            times = seconds(call, budget=0 if options.small else 3, least=1)
        cells = name, f"{gap:.1e}" + " FAILED" * wrong, f"{size:,} {job.unit}", *map(shown, times)
        print("|", " | ".join(cells), "|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
