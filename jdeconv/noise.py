"""Laws for the error U in W = X + U. A size is always a standard deviation."""

from jdeconv._laws.estimation import from_replicates, from_sample
from jdeconv._laws.families import Exact, Laplace, Normal, StudentT, Uniform
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation

__all__ = [
    "Exact",
    "Laplace",
    "MultivariateNormal",
    "Noise",
    "Normal",
    "Observation",
    "StudentT",
    "Uniform",
    "from_replicates",
    "from_sample",
]
