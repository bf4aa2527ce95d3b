"""The Berkson model: X = W + U, where the error U is independent of the recorded value W."""

from jdeconv._estimators.berkson.density import density
from jdeconv._estimators.berkson.regression import regression

__all__ = ["density", "regression"]
