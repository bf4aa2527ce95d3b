"""Densities and regression curves from data measured with error, in JAX."""

from jdeconv import criteria, kernels, noise
from jdeconv._base.status import Status
from jdeconv._estimators.kde import kde
from jdeconv._estimators.minimum_contrast import minimum_contrast
from jdeconv._optim.tune import tune

__all__ = ["Status", "criteria", "kde", "kernels", "minimum_contrast", "noise", "tune"]
