"""Measure the joint fit: its `panel` scores, the `bias` of `cov()`, its `speed` or `memory`."""

import argparse
import csv
import resource
import time
from pathlib import Path

import jax
import numpy as np

import jdeconv as jd
from benchmarks.harness import seconds, shown
from benchmarks.likelihood import clouds
from benchmarks.likelihood.jobs_joint import catalogue, default_fit, one_pass


def panel() -> None:
    """The mean log density of new true points, beside that of extreme deconvolution (XD)."""
    with Path(__file__).with_name("clouds_peers.csv").open() as file:
        peers = list(csv.DictReader(file))
    print("| Shape | Error sd | n | Components | Score | Less XD by BIC | Less XD's best |")
    print("|---" * 7 + "|")
    gains = []
    for cell in clouds.cells():
        found = []
        for peer in (row for row in peers if int(row["cell"]) == cell.index):
            w, cov, x = clouds.draw(cell, int(peer["replicate"]))
            fit = jd.density(w, jd.noise.MultivariateNormal(cov))
            score = float(fit.logpdf(x).mean())
            others = float(peer["xd_bic"]), float(peer["xd_best"])
            found.append((int(fit.components), score, *(score - other for other in others)))
        size, score, *gain = np.mean(found, 0)
        gains.append(gain)
        print(
            f"| {cell.sample.__name__} | {cell.sd} | {cell.n:,} | {size:g} | {score:.3f} | "
            f"{gain[0]:+.3f} | {gain[1]:+.3f} |",
            flush=True,
        )
    print("| Mean | | | | | {:+.3f} | {:+.3f} |".format(*np.mean(gains, 0)))


def bias(replicates: int = 40) -> None:
    """The total variance of a fit over the true one, less 1."""

    def normal(rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.normal(size=(n, 3))

    print("| Shape | n | Bias | Its standard error | Sampling sd of one fit |\n" + "|---" * 5 + "|")
    for shape in normal, clouds.clusters, clouds.banana:
        truth = shape(np.random.default_rng(0), 4 * 10**6).var(0).sum()
        for n in 500, 4000:
            samples = (clouds.draw(clouds.Cell(99, shape, 0.45, n), r) for r in range(replicates))
            fits = (jd.density(w, jd.noise.MultivariateNormal(cov)) for w, cov, _ in samples)
            errors = np.array([fit.var().sum() / truth - 1 for fit in fits])
            sd = errors.std(ddof=1)
            figures = f"{errors.mean():+.1%} | {sd / replicates**0.5:.1%} | {sd:.1%}"
            print(f"| {shape.__name__} | {n:,} | {figures} |", flush=True)


def speed() -> None:
    """At 100,000 rows of three variables. A step has 8 components."""
    jobs = {
        "likelihood and gradient": one_pass(10**5, False),
        "with the Hessian": one_pass(10**5, True),
        "default fit": lambda: default_fit(10**5),
    }
    catalogue(10**5)
    for title, job in jobs.items():
        first, warm = seconds(job, least=1)
        start = time.process_time()
        jax.block_until_ready(job())
        used = shown(time.process_time() - start)
        print(f"{title}: first call {shown(first)}, warm {shown(warm)}, of CPU time {used}")


def memory() -> None:
    """The peak beyond the input, for a million rows of five variables."""
    cell, chunks = clouds.Cell(0, clouds.heavy, 0.3, 10**4), 100
    w, cov = np.empty((chunks, cell.n, 5)), np.empty((chunks, cell.n, 5, 5))
    for r in range(chunks):
        w[r], cov[r], _ = clouds.draw(cell, r)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    fit = jd.density(w.reshape(-1, 5), jd.noise.MultivariateNormal(cov.reshape(-1, 5, 5)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{fit}: {peak * 1024 / 1e9:.2f} GB, {time.process_time() - start:.0f} s of CPU time")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (panel, bias, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
