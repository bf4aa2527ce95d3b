"""Counts, detection limits and selected samples, beside deconvolveR where R has it.

python -m benchmarks.likelihood.observations [counts] [limits]
"""

import itertools
import shutil
import subprocess
import sys
from typing import Any

import numpy as np
from scipy import special, stats

import jdeconv as jd

#: Mixtures of gamma laws (shape, scale) for a rate, and of beta laws for a probability.
PRIORS = {
    ("Poisson", "skewed"): [(1.0, stats.gamma(2, scale=2.5))],
    ("Poisson", "two peaks"): [(0.6, stats.gamma(9, scale=0.3)), (0.4, stats.gamma(40, scale=0.3))],
    ("Poisson", "near 0"): [(1.0, stats.gamma(0.8, scale=1.0))],
    ("Binomial", "skewed"): [(1.0, stats.beta(2, 6))],
    ("Binomial", "two peaks"): [(0.6, stats.beta(8, 24)), (0.4, stats.beta(22, 8))],
    ("Binomial", "near 1"): [(1.0, stats.beta(15, 1))],
}
_DECONV = """
rows <- read.table(file("stdin")); top <- as.numeric(commandArgs(TRUE)[2])
tau <- top * (1:100 - 0.5) / 100
fit <- if (commandArgs(TRUE)[1] == "Binomial") {
  deconvolveR::deconv(tau, cbind(rows[[2]], rows[[1]]), family = "Binomial")
} else {
  deconvolveR::deconv(tau, rows[[1]], ignoreZero = FALSE, n = max(rows[[1]]) + 1)
}
cat(fit$stats[, "G"])
"""


def peer_cdf(family: str, w: np.ndarray, size: np.ndarray, top: float) -> Any:
    """deconv's cdf at the upper ends of 100 cells up to `top`, with its default smoothing."""
    if not shutil.which("Rscript"):
        return np.nan
    rows = "\n".join(f"{a} {b}" for a, b in zip(w, size, strict=True))
    command = ["Rscript", "-e", _DECONV, family, str(top)]
    run = subprocess.run(command, input=rows, capture_output=True, text=True)
    return np.nan if run.returncode else np.array(run.stdout.split(), float)


def bayes_means(family: str, prior: list[Any], w: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The posterior means under the true prior, which is conjugate part by part."""
    logs, means = [], []
    for share, law in prior:
        if family == "Poisson":
            shape, rate = law.args[0], 1 / law.kwds["scale"]
            logs.append(np.log(share) + stats.nbinom.logpmf(w, shape, rate / (rate + size)))
            means.append((shape + w) / (rate + size))
        else:
            logs.append(np.log(share) + stats.betabinom.logpmf(w, size, *law.args))
            means.append((law.args[0] + w) / (sum(law.args) + size))
    return np.sum(special.softmax(logs, 0) * means, 0)


def count_study(family: str, name: str, unequal: bool, n: int, seed: int) -> tuple[Any, ...]:
    """X, w, the exposures or trials, and their observation."""
    rng, prior = np.random.default_rng([2030, n, unequal, seed]), PRIORS[family, name]
    parts = rng.multinomial(n, [share for share, _ in prior])
    x = np.concatenate([law.rvs(k, rng) for k, (_, law) in zip(parts, prior, strict=True)])
    if family == "Poisson":
        size = np.exp(rng.uniform(-1.5, 1.5, n)) if unequal else np.ones(n)
        return x, rng.poisson(size * x), size, jd.noise.Poisson(size if unequal else 1)
    size = rng.integers(2, 61, n) if unequal else np.full(n, 20)
    return x, rng.binomial(size, x), size, jd.noise.Binomial(size if unequal else 20)


def counts(samples: int = 10) -> None:
    print(
        "| W | X | Sizes | n | Error of the cdf | deconv's | Risk over Bayes |\n" + "|---" * 7 + "|"
    )
    for (family, name), unequal, n in itertools.product(PRIORS, (False, True), (1000, 10_000)):
        prior, found = PRIORS[family, name], []
        top = 1.0 if family == "Binomial" else max(law.ppf(0.9999) for _, law in prior)
        grid = top * np.arange(1, 101) / 100
        truth = sum(share * law.cdf(grid) for share, law in prior)
        for seed in range(samples):
            x, w, size, noise = count_study(family, name, unequal, n, seed)
            fit = jd.density(w, noise)
            # deconv has no exposures.
            peer = np.nan if family == "Poisson" and unequal else peer_cdf(family, w, size, top)
            curves = [np.asarray(fit.cdf(grid)) - truth, peer - truth]
            means = [
                np.asarray(fit.posterior(w, noise).mean()),
                bayes_means(family, prior, w, size),
            ]
            found.append([np.mean(error**2) for error in (*curves, *(means - x))])
        ours, theirs, risk, least = np.mean(found, 0)
        sizes = "unequal" if unequal else "equal"
        cells = family, name, sizes, f"{n:,}", f"{ours**0.5:.4f}", f"{theirs**0.5:.4f}"
        print("|", " | ".join(cells), f"| {risk / least:.3f} |", flush=True)


def limits(samples: int = 40, n: int = 4000) -> None:
    p, x, truth = np.array([0.25, 0.5, 0.75]), np.linspace(-0.5, 2.5, 61), stats.lognorm(1)
    shape, found = stats.norm.pdf(x) / stats.norm.sf(-0.5), []
    for seed in range(samples):
        z, u = np.random.default_rng([2031, seed]).normal(size=(2, n))
        w = np.exp(z) + 0.2 * u
        limit = np.quantile(w, 1 / 3)
        fit = jd.density(np.maximum(w, limit), jd.noise.Censored(jd.noise.Normal(0.2), lower=limit))
        quartiles = np.abs(fit.quantile(p) / truth.ppf(p) - 1)
        w = z + 0.5 * u
        fit = jd.density(w[w > -0.5], jd.noise.Truncated(jd.noise.Normal(0.5), lower=-0.5))
        found.append([*quartiles, np.abs(fit.pdf(x) / fit.sf(-0.5) - shape).max() / shape.max()])
    print("Relative errors of the censored quartiles, and of the selected shape over its peak")
    print("mean", np.mean(found, 0).round(3), "worst", np.max(found, 0).round(3))


if __name__ == "__main__":
    for study in sys.argv[1:] or ["counts", "limits"]:
        {"counts": counts, "limits": limits}[study]()
