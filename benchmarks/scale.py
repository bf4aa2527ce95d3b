"""First calls, growth with n, many groups and a long stream, each in a process of its own."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import jdeconv as jd
from benchmarks.harness import SD, X, data, peer_seconds, process, seconds, shown

NOISE = jd.noise.Normal(sd=SD)
ESTIMATORS = {
    "kde": "jd.kde(w, noise).pdf(x)",
    "minimum_contrast": "jd.minimum_contrast(w, noise).pdf(x)",
    "weighted_kde": "jd.weighted_kde(w, noise).pdf(x)",
    "density": "jd.density(w, noise).pdf(x)",
    "kernel_regression": "jd.kernel_regression(w, y, noise).predict(x)",
    "minimum_contrast_regression": "jd.minimum_contrast_regression(w, y, noise).predict(x)",
    "regression": "jd.regression(w, y, noise).predict(x)",
    "berkson.density": "jd.berkson.density(w, noise).pdf(x)",
    "berkson.regression": "jd.berkson.regression(w, y, noise).predict(x)",
}
OTHERS = {
    "glm": "jd.glm(w, y, noise).params",
    "cox": "jd.cox(w, np.exp(u - w / 2), u < 1, noise).params",
    "long_run_mean": "jd.long_run_mean(np.exp(np.c_[w + u, w - u] / 2)).quantile(0.5)",
    "joint": "jd.density(np.c_[w, u], jd.noise.MultivariateNormal(np.eye(2) / 5)).mean()",
    "grad of kde": "jax.grad(lambda sd: jd.kde(w, jd.noise.Normal(sd)).cdf(1.0))(0.4)",
    "by_group of kde": "jd.by_group(jd.kde, w, noise, groups=u > 0)[1].mean()",
    "by_group of density": "jd.by_group(jd.density, w, noise, groups=u > 0)[1].mean()",
    "interval of density": "jd.interval(lambda w: jd.density(w, noise).sf(1), w).low",
}
CACHE = (
    "import os; os.environ.update(JAX_COMPILATION_CACHE_DIR={!r}, "
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS='0')\n"
)
SIZES = (10**4, 10**5, 10**6)


def peak() -> str:
    """The most memory that this process has held."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def first() -> None:
    """Whole processes: one default fit of 1,000 rows, against importing JAX and summing."""
    baseline, _ = process("import jax.numpy as jnp; jnp.arange(1000.0).sum().block_until_ready()")
    print(f"Importing JAX and summing an array: {shown(baseline)}\n")
    setup = (
        "import jax, numpy as np, jdeconv as jd; rng = np.random.default_rng(0); "
        "w, u = rng.normal(size=(2, 1000)); y, x = np.sin(w) + u / 4, np.linspace(-4, 4, 512); "
        "noise = jd.noise.Normal(sd=0.4); "
    )
    calls = {name: f"{setup}np.asarray({x})" for name, x in (ESTIMATORS | OTHERS).items()}
    readme = Path(__file__).parents[1].joinpath("README.md").read_text()
    calls["the README's first example"] = readme.split("```python\n")[1].split("```")[0]
    print("| Call | New process | Ratio | From the cache |\n|---|---|---|---|")
    for name, call in calls.items():
        with tempfile.TemporaryDirectory() as folder:
            cached = CACHE.format(folder) + call
            # The first run finds it empty.
            taken, again = (process(cached, runs=1)[0] for _ in range(2))
        print(f"| {name} | {shown(taken)} | {taken / baseline:.1f} | {shown(again)} |", flush=True)


def one_estimator(name: str) -> None:
    """Sizes rise, so each peak is that size's, with the programs compiled so far."""
    for n in SIZES:
        d = data(n)
        names = {"jd": jd, "w": d.w, "y": d.y, "x": X, "noise": NOISE}
        _, warm = seconds(lambda names=names: eval(ESTIMATORS[name], names), budget=0.3)
        print(f" {shown(warm)}, {peak()} |", end="")


def growth() -> None:
    print("| Estimator |", *(f"n = {n:,} |" for n in SIZES), "\n|---|---|---|---|")
    for name in ESTIMATORS:
        _, row = process(f"from benchmarks.scale import *; one_estimator({name!r})", runs=1)
        print(f"| `{name}` |{row}", flush=True)


def groups() -> None:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(20_000, dtype=np.int32), rng.integers(50, 2001, 20_000))
    rng.shuffle(labels)
    w = rng.normal(size=len(labels))
    w *= np.sqrt(1 + SD**2)
    w += rng.choice(np.float32([-2.5, 2.5]), len(w))
    for call in ("first", "second"):
        start = time.perf_counter()
        ok = int(jax.block_until_ready(jd.by_group(jd.kde, w, NOISE, groups=labels))[1].ok.sum())
        each = (time.perf_counter() - start) / 20_000
        print(f"20,000 groups, {call} call: {shown(each)} a group, {ok:,} fitted, peak {peak()}")
    if peer := peer_seconds("decon_auto", 500):
        print(f"decon_auto at n = 500: {shown(peer)}, ratio {peer / each:.0f}")


def stream() -> None:
    """1e9 rows: one chunk of 1e7, shifted differently each time."""
    chunk, curves = data(10**7).w, []
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(dtype == np.float64):
            total, start = 0, time.perf_counter()
            for i in range(100):
                w = (chunk + 0.01 * i).astype(dtype)
                total += jd.summarize(w, NOISE, bounds=(-15, 15))
                if dtype == np.float32 and i in (9, 99):
                    print(
                        f"{total.rows:,} rows: {shown(time.perf_counter() - start)}, peak {peak()}"
                    )
            fit = jd.kde(total, bandwidth=0.3)
            curves.append(np.asarray(fit.pdf(X)))
    error = np.abs(curves[0] - curves[1]).max() / curves[1].max()
    print(f"float32 against float64: {error:.1e} of the peak")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (first, growth, groups, stream)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    studies[parser.parse_args().study]()
