"""The Berkson model: X = W + U, where the error U is independent of the recorded value W."""

from jdeconv._fourier.berkson.density import density
from jdeconv._fourier.berkson.regression import regression

__all__ = ["density", "regression"]
