"""Choose the constants κ and λ of the minimum contrast penalty by simulation.

Prints, for each pair, the mean integrated squared error over that of each sample's best cutoff,
as a geometric mean over designs. No target here is in the accuracy panel. The errors come from
Parseval's identity, so the study needs no fit, and it is free of units.
"""

import itertools

import numpy as np
from scipy import stats

KAPPAS, LAMBDAS = (1.5, 2.0, 2.5, 3.0, 4.0), (0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
#: Even mixtures of these.
TARGETS = (
    [stats.logistic()],
    [stats.gamma(4)],
    [stats.beta(2, 5)],
    [stats.laplace()],
    [stats.uniform()],
    [stats.lognorm(0.5)],
    [stats.norm(0, 1), stats.norm(3, 0.5)],
    [stats.norm(-4, 1), stats.norm(0, 1), stats.norm(4, 1)],
)
STEP, REPLICATES = 0.04, 60
T = STEP * (np.arange(350) + 0.5)


def transform(values: np.ndarray) -> np.ndarray:
    """The empirical characteristic function at T."""
    waves = np.tile(np.exp(1j * STEP * values), (len(T), 1))
    waves[0] = np.exp(0.5j * STEP * values)
    return waves.cumprod(0).mean(1)


def main() -> None:
    rng, ratios = np.random.default_rng(0), []
    for parts in TARGETS:
        levels = (np.arange(20_000) + 0.5) / 20_000
        population = np.concatenate([part.ppf(levels) for part in parts])
        population /= population.std()
        truth = transform(population)
        for normal, share, n in itertools.product(
            (True, False), (0.1, 0.25, 0.5), (100, 400, 1600)
        ):
            cf = np.exp(-share * T**2 / 2) if normal else 1 / (1 + share * T**2 / 2)
            shape = np.multiply.outer(KAPPAS, 1 - np.multiply.outer(LAMBDAS, np.log(cf)))
            penalty, chosen, best = (shape / (n * cf**2)).cumsum(-1), 0.0, 0.0
            for _ in range(REPLICATES):
                u = rng.normal(size=n) if normal else rng.laplace(scale=0.5**0.5, size=n)
                psi = transform(rng.choice(population, n) + share**0.5 * u) / cf
                error = np.sum(abs(truth) ** 2) + (abs(psi - truth) ** 2 - abs(truth) ** 2).cumsum()
                chosen += error[np.argmin(penalty - (abs(psi) ** 2).cumsum(), -1)]
                best += error.min()
            ratios.append(np.log(chosen / best))
    print("κ \\ λ", *(f"{value:6}" for value in LAMBDAS))
    for kappa, row in zip(KAPPAS, np.exp(np.mean(ratios, 0)), strict=True):
        print(f"{kappa:5}", *(f"{value:6.3g}" for value in row))


if __name__ == "__main__":
    main()
