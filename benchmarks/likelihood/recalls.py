"""Populations whose recalls are simulated, with each subject's true long-run mean."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special

ROWS = 4000
LEVELS = np.array([0.25, 0.5, 0.75, 0.9])
_ERRORS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def normal(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return z


def skewed(z: np.ndarray, rng: np.random.Generator, shape: float = 1.5) -> np.ndarray:
    """A standardised gamma variable, with the ranks of z."""
    return (special.gammaincinv(shape, special.ndtr(z)) - shape) / shape**0.5


def two_peaked(z: np.ndarray, rng: np.random.Generator, share: float = 0.4) -> np.ndarray:
    """Two peaks five of their sd apart, standardised. The upper one has this share."""
    upper = z > special.ndtri(1 - share)
    return (5 * (upper - share) + rng.normal(size=len(z))) / (1 + 25 * share * (1 - share)) ** 0.5


@dataclasses.dataclass(frozen=True)
class Design:
    """On the scale of this Box-Cox power, amounts are `mean` + `sd` × `shape` + a normal error."""

    power: float = 0.0
    mean: float = 4.0
    sd: float = 0.4
    error: float = 0.55
    shape: Callable[..., np.ndarray] = normal
    #: The mean and sd of the logit of the chance of an amount, and its correlation with X.
    logit: float = np.inf
    logit_sd: float = 1.2
    correlation: float = 0.0
    #: The share of subjects with a second recall, and what is added to it on that scale.
    second: float = 1.0
    shift: float = 0.0
    #: The slope of the error's log sd in the standardised X.
    growth: float = 0.0

    def draw(self, rng: np.random.Generator, rows: int = ROWS) -> tuple[np.ndarray, np.ndarray]:
        """The table of recalls, and the long-run means."""
        z, other = rng.normal(size=(2, rows))
        standard = self.shape(z, rng)[:, None]
        x = self.mean + self.sd * standard + np.array([0, self.shift])
        error = self.error * np.exp(self.growth * standard)
        habit = self.correlation * z + (1 - self.correlation**2) ** 0.5 * other
        chance = special.expit(self.logit + self.logit_sd * habit)
        matrix = self.amount(x + error * rng.normal(size=x.shape))
        matrix *= rng.uniform(size=x.shape) < chance[:, None]
        matrix[round(self.second * rows) :, 1] = np.nan
        total = sum(w * self.amount(x + error * u) for u, w in zip(_ERRORS, _WEIGHTS, strict=True))
        return matrix, chance * total.mean(1) / _WEIGHTS.sum()

    def amount(self, t: np.ndarray) -> np.ndarray:
        return np.maximum(1 + self.power * t, 0) ** (1 / self.power) if self.power else np.exp(t)

    def percentiles(self, rows: int = 1_000_000) -> np.ndarray:
        return np.quantile(self.draw(np.random.default_rng(2027), rows)[1], LEVELS)


_ROOT = {"power": 0.5, "mean": 14.0, "sd": 2.2, "error": 2.8}
#: Those for which the NCI model is true.
NCI = {
    "log-normal": Design(),
    "square root": Design(**_ROOT),
    "second recall for a fifth": Design(second=0.2),
    "second recall lower": Design(shift=-0.2),
    "30% zeros": Design(logit=1.1),
    "30% zeros, correlated": Design(logit=1.1, correlation=0.6),
    "50% zeros, correlated, square root": Design(**_ROOT, logit=0.0, correlation=0.6),
    "70% zeros": Design(logit=-1.1),
    "70% zeros, correlated": Design(logit=-1.1, correlation=0.6),
}
OTHERS = {
    "skewed X": Design(shape=skewed, sd=0.5, error=0.5),
    "skewed X, square root": Design(**_ROOT, shape=skewed),
    "two-peaked X": Design(shape=two_peaked, sd=0.6, error=0.5),
    "two-peaked X, 30% zeros": Design(shape=two_peaked, sd=0.6, error=0.5, logit=1.1),
    "error falls with X": Design(growth=-0.3),
}
