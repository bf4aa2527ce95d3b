"""Smooth functions of a smoothing parameter, for `jd.tune` to minimise."""

from jdeconv._fourier.density_criteria import bootstrap, cv, normal_reference, penalized, plugin
from jdeconv._fourier.regression.simex import simex
from jdeconv._fourier.weighted.estimator import ridge_cv

__all__ = ["bootstrap", "cv", "normal_reference", "penalized", "plugin", "ridge_cv", "simex"]
