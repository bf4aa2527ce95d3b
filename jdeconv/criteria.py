"""Smooth functions of a smoothing parameter, for `jd.tune` to minimise."""

from jdeconv._estimators.density_criteria import bootstrap, cv, normal_reference, penalized, plugin

__all__ = ["bootstrap", "cv", "normal_reference", "penalized", "plugin"]
