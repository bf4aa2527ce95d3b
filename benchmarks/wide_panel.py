"""A wider panel than `panel.py`: skewed, bounded, heavy-tailed, sharp-edged and multimodal targets.

No constant of `density` was set on these cells. Many `DEVELOPMENT` targets are from families that
did set them, and few of those in `UNSEEN`.
"""

import itertools
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.panel import Cell, ErrorFamily, Target, normal_mixture

#: The error law, var(U) / var(X), and n.
SETTINGS: tuple[tuple[ErrorFamily, float, int], ...] = (
    ("normal", 0.1, 100),
    ("laplace", 0.4, 100),
    ("normal", 0.4, 500),
    ("laplace", 0.1, 500),
    ("normal", 0.2, 3000),
    ("laplace", 0.3, 3000),
    ("laplace", 0.2, 30_000),
    ("normal", 0.3, 100_000),
)


def single(name: str, law: Any, bounds: tuple[float, float]) -> Target:
    """A SciPy distribution. The quartiles cap the variance that sizes the error."""
    variance = np.fmin(law.var(), (1.5 * (law.ppf(0.75) - law.ppf(0.25)) / 1.349) ** 2)
    return Target(
        name, lambda rng, n: law.rvs(n, random_state=rng), law.pdf, float(variance), bounds
    )


def mixture(name: str, parts: list[tuple[float, Any]], bounds: tuple[float, float]) -> Target:
    """A mixture of SciPy distributions, each with its share."""
    shares, means, variances = np.array([(p, law.mean(), law.var()) for p, law in parts]).T

    def sample(rng: np.random.Generator, n: int) -> Any:
        counts = rng.multinomial(n, shares)
        return np.concatenate(
            [law.rvs(k, random_state=rng) for k, (_, law) in zip(counts, parts, strict=True)]
        )

    variance = float(shares @ (variances + means**2) - (shares @ means) ** 2)
    return Target(name, sample, lambda x: sum(p * law.pdf(x) for p, law in parts), variance, bounds)


DEVELOPMENT = (
    single("gamma(5)", stats.gamma(5), (-3, 20)),
    single("log-normal(0.7)", stats.lognorm(0.7), (-2, 10)),
    single("Gumbel", stats.gumbel_r(), (-4, 9)),
    single("beta(2, 5)", stats.beta(2, 5), (-0.4, 1.3)),
    single("beta(2, 2)", stats.beta(2, 2), (-0.5, 1.5)),
    single("triangular", stats.triang(0.25), (-0.5, 1.5)),
    single("t(2)", stats.t(2), (-12, 12)),
    single("Laplace", stats.laplace(), (-8, 8)),
    single("logistic", stats.logistic(), (-10, 10)),
    single("uniform", stats.uniform(), (-0.6, 1.6)),
    single("exponential", stats.expon(), (-2, 8)),
    single("half-normal", stats.halfnorm(), (-1.5, 4.5)),
    mixture(
        "two gammas", [(0.6, stats.gamma(4, 0, 0.5)), (0.4, stats.gamma(30, 0, 0.25))], (-3, 15)
    ),
    mixture(
        "three modes",
        [(0.3, stats.logistic(-3, 0.3)), (0.5, stats.norm()), (0.2, stats.logistic(3.5, 0.2))],
        (-7, 7),
    ),
    normal_mixture("shoulder", [0.75, 0.25], [0, 1.5], [1, 1 / 9], (-5, 5)),
    mixture("two t(8)", [(0.5, stats.t(8, -1, 0.6)), (0.5, stats.t(8, 1, 0.6))], (-5, 5)),
)
UNSEEN = (
    single("Weibull(1.5)", stats.weibull_min(1.5), (-1.5, 5)),
    single("skew normal(5)", stats.skewnorm(5), (-2, 4.5)),
    single("Cauchy", stats.cauchy(), (-15, 15)),
    single("Lomax(4)", stats.lomax(4), (-1, 4)),
    single("semicircle", stats.semicircular(), (-2, 2)),
    single("flat top", stats.gennorm(4), (-3, 3)),
    normal_mixture("claw", [0.5] + 5 * [0.1], [0, -1, -0.5, 0, 0.5, 1], [1] + 5 * [0.01], (-4, 4)),
    normal_mixture(
        "comb", [8 / 15, 4 / 15, 2 / 15, 1 / 15], [0, 3, 4.5, 5.25], 4.0 ** -np.arange(4), (-4, 8)
    ),
    mixture("block and peak", [(0.6, stats.uniform(0, 3)), (0.4, stats.laplace(5, 0.4))], (-2, 9)),
)


def cells() -> list[Cell]:
    """Every target under every setting."""
    design = itertools.product(DEVELOPMENT + UNSEEN, SETTINGS)
    return [Cell(index, target, *setting) for index, (target, setting) in enumerate(design, 2000)]
