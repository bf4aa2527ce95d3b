"""First calls, growth with n, many groups and a long stream, each in a process of its own."""

import argparse
import resource
import time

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
SIZES = (10**4, 10**5, 10**6)


def peak() -> str:
    """The most memory that this process has held."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def first() -> None:
    """Whole processes: one default fit of 1,000 rows, against importing JAX and summing."""
    baseline, _ = process("import jax.numpy as jnp; jnp.arange(1000.0).sum().block_until_ready()")
    print(f"Importing JAX and summing an array: {shown(baseline)}\n")
    setup = (
        "import numpy as np, jdeconv as jd; w = np.random.default_rng(0).normal(size=1000); "
        "y, x, noise = np.sin(w), np.linspace(-4, 4, 512), jd.noise.Normal(sd=0.4); "
    )
    print("| Estimator | First fit | Ratio |\n|---|---|---|")
    for name, call in ESTIMATORS.items():
        taken, _ = process(f"{setup}{call}.block_until_ready()", runs=1)
        print(f"| `{name}` | {shown(taken)} | {taken / baseline:.1f} |", flush=True)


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
