"""Laws for the error U in W = X + U. A size is always a standard deviation."""

from jdeconv._laws.families import Exact, Laplace, Normal, Uniform
from jdeconv._laws.noise import Noise

__all__ = ["Exact", "Laplace", "Noise", "Normal", "Uniform"]
