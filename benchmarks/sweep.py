"""Time each estimator with one thing changed at a time, and rank the paths by what that costs.

    python -m benchmarks.sweep [estimator ...] [--rows 100 10000 1000000] [--paths jit grad]

The base is a plain default fit of skewed data with normal errors, evaluated at 512 points. A
method's time is for a finished fit. Under `vmap` the time is for each of the fits.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.estimators import CURVES, MODELS, NAMES, TABLES, fitted, values
from benchmarks.harness import seconds, shown

SD, X, KEY = 0.4, np.linspace(0, 5, 512), jax.random.key(0)
OPTIONS = {
    "kde": [
        *({"bandwidth": b} for b in (0.2, "cv", "bootstrap", "normal_reference", "penalized")),
        {"kernel": jd.kernels.Gaussian()},
    ],
    "minimum_contrast": [{"cutoff": 3.0}, {"k0": 50}],
    "weighted_kde": [{"discrepancy": "absolute"}],
    "density": [{"support": (0, None)}],
    "kernel_regression": [{"bandwidth": 0.2}, {"degree": 0}],
    "berkson.regression": [{"bandwidth": 0.2}],
}
#: These estimate the error's law, or take only a normal one.
OWN_LAW = ("joint", "long_run_mean", "glm_of_replicates", "glm_of_several", "glm_of_long_run")


def paths(name: str, n: int) -> Iterator[tuple[str, Callable[[], Any], int]]:
    """A title, a call and the number of fits that it makes."""
    rng = np.random.default_rng(n)
    x, u, noise = rng.gamma(3, 0.6, n), SD * rng.normal(size=n), jd.noise.Normal(sd=SD)
    w, y, sizes = x + u, np.cos(x) + rng.normal(0, 0.4, n), rng.uniform(0.3, 1.5, n)
    again, z = x + SD * rng.normal(size=n), rng.normal(x / 2, 1)

    def run(w: Any = w, noise: Any = noise, **options: Any) -> Any:
        return values(fitted(name, w, y, noise, again, z, **options), X)

    changes = {
        "default": {},
        "heavy tails": {"w": 2 + rng.standard_t(2.5, n) + u},
        "weights": {"weights": rng.exponential(size=n)},
        "one sd a row": {"w": x + sizes * u, "noise": jd.noise.Normal(sd=SD * sizes)},
        "Laplace": {"noise": jd.noise.Laplace(sd=SD)},
        "StudentT": {"noise": jd.noise.StudentT(sd=SD, df=6)},
        "Uniform": {"noise": jd.noise.Uniform(sd=SD)},
        "Exact": {"noise": jd.noise.Exact()},
        "estimated law": {"noise": jd.noise.from_sample(u[:1000])},
    }
    if name in OWN_LAW:
        changes = {title: changes[title] for title in ("default", "weights")}
    changes |= {str(options): options for options in OPTIONS.get(name, [])}
    for title, change in changes.items():
        yield title, functools.partial(run, **change), 1

    fit = functools.cache(lambda: fitted(name, w, y, noise, again, z))
    methods = {"slope": lambda: fit().slope(X)}
    if name in TABLES:
        methods = {"summary": lambda: fit().summary()}
    elif name == "joint":
        methods = {"sample": lambda: fit().sample(KEY, 512), "modes": lambda: fit().modes()}
    elif name not in CURVES:
        methods = {
            "cdf": lambda: fit().cdf(X),
            "quantile": lambda: fit().quantile([0.1, 0.5, 0.9]),
            "sample": lambda: fit().sample(KEY, 512),
            "var": lambda: fit().var(),
        }
    if name in ("density", "point_mass"):
        methods["posterior mean"] = lambda: fit().posterior(w, noise).mean()
        methods["posterior quantile"] = lambda: fit().posterior(w, noise).quantile(0.9)
    for title, call in methods.items():
        yield title, call, 1

    batch = w + 0.1 * rng.normal(size=(2 if n > 10**5 else 8, n))
    slope = jax.grad(
        lambda sd, w: run(w, jd.noise.Normal(sd=sd))[0 if name in TABLES else 200],
        int(name in OWN_LAW),
    )
    yield "jit", functools.partial(jax.jit(run), w), 1
    yield "vmap", functools.partial(jax.jit(jax.vmap(run)), batch), len(batch)
    yield "grad", functools.partial(jax.jit(slope), SD, w), 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES + MODELS)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10**4, 10**6])
    parser.add_argument("--paths", nargs="+", default=[""], help="those whose title holds one")
    options, ranked = parser.parse_args(), []
    print("| Estimator | n | Path | First call | Warm | Over the default |\n" + "|---" * 6 + "|")
    for name in options.names:
        for n in options.rows:
            for title, call, fits in paths(name, n):
                if title != "default" and not any(part in title for part in options.paths):
                    continue
                try:
                    first, warm = seconds(call, budget=0.1, least=1)
                except ValueError as error:
                    print(f"| `{name}` | {n:,} | {title} | {error} |", flush=True)
                    continue
                if title == "default":
                    base = warm
                ratio, times = warm / fits / base, f"{shown(first)} | {shown(warm / fits)}"
                ranked.append((ratio, f"| `{name}` | {n:,} | {title} | {times} | {ratio:.1f} |"))
                print(ranked[-1][1], flush=True)
            jax.clear_caches()
    print("\nThe slowest:", *(row for _, row in sorted(ranked, reverse=True)[:15]), sep="\n")


if __name__ == "__main__":
    main()
