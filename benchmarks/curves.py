"""The regression designs: four curves, two error laws, three error sizes and two sample sizes.

X has variance 1. A curve's error is its mean squared distance from the truth over the central 95%
of X.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

import jdeconv as jd

CURVES = {
    "monotone": lambda x: np.tanh(1.5 * x),
    "periodic": lambda x: np.sin(2 * x),
    "peaked": lambda x: 2 * np.exp(-2 * x**2),
    "binary": lambda x: 1 / (1 + np.exp(0.5 - 2 * x)),
}
COVARIATES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: (rng.gamma(4, size=n) - 4) / 2,
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * 3**0.5,
    "bimodal": lambda rng, n: (rng.choice([-1.5, 1.5], n) + rng.normal(size=n)) / 3.25**0.5,
}
RESPONSE_SD = 0.3


class Design(NamedTuple):
    """One cell of the benchmark. `ratio` is var(U) / var(X)."""

    curve: str
    family: str
    ratio: float
    n: int
    covariate: str = "normal"

    @property
    def noise(self) -> Any:
        """The error law."""
        law = {"normal": jd.noise.Normal, "laplace": jd.noise.Laplace}[self.family]
        return law(sd=self.ratio**0.5)

    @property
    def x(self) -> np.ndarray:
        """The points at which a fit is judged."""
        draws = COVARIATES[self.covariate](np.random.default_rng(0), 100_000)
        return np.linspace(*np.quantile(draws, [0.025, 0.975]).round(2), 81)

    def sample(self, replicate: int) -> tuple[np.ndarray, np.ndarray]:
        """A seeded sample of (W, Y)."""
        rng, n = np.random.default_rng([replicate, *repr(tuple(self)).encode()]), self.n
        x = COVARIATES[self.covariate](rng, n)
        u = rng.normal(size=n) if self.family == "normal" else rng.laplace(0, 0.5**0.5, n)
        mean = CURVES[self.curve](x)
        y = rng.random(n) < mean if self.curve == "binary" else rng.normal(mean, RESPONSE_SD)
        return x + self.ratio**0.5 * u, y.astype(float)

    def error(self, predictions: Any) -> np.ndarray:
        """The error of predictions at `x`, which runs along their last axis."""
        return np.mean((np.asarray(predictions) - CURVES[self.curve](self.x)) ** 2, axis=-1)


DESIGNS = [
    Design(*cell)
    for cell in itertools.product(CURVES, ("normal", "laplace"), (0.1, 0.25, 0.5), (250, 2500))
]
#: Those on which deconvolve's `reg_deconvolve` is run.
PEER_DESIGNS = [design for design in DESIGNS if design.family == "normal" and design.n == 250]
