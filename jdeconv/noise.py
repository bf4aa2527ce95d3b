"""Laws of the measurement W given X. An error's size is always a standard deviation."""

from jdeconv._laws.counts import Binomial, Poisson
from jdeconv._laws.estimation import from_replicates, from_sample
from jdeconv._laws.families import Exact, Laplace, Normal, StudentT, Uniform
from jdeconv._laws.limits import Censored, Truncated
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.asymmetry import from_asymmetry

__all__ = [
    "Binomial",
    "Censored",
    "Exact",
    "Laplace",
    "MultivariateNormal",
    "Noise",
    "Normal",
    "Observation",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "from_asymmetry",
    "from_replicates",
    "from_sample",
]
