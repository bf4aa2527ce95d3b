"""Densities and regression curves from data measured with error, in JAX."""

from jdeconv import berkson, criteria, kernels, noise
from jdeconv._base.status import Status
from jdeconv._likelihood.coefficients.glm import cox, glm
from jdeconv._likelihood.density import density
from jdeconv._likelihood.long_run.estimator import long_run_mean
from jdeconv._likelihood.regression import regression
from jdeconv._optim.tune import tune
from jdeconv._summary.merging import summarize
from jdeconv._workflow.files.saving import load, save
from jdeconv._workflow.frozen import frozen
from jdeconv._workflow.groups import by_group
from jdeconv._workflow.intervals import interval
from jdeconv._workflow.plots import plot
from jdeconv._workflow.scales import back_transform
from jdeconv._workflow.stand_in import (
    kde,
    kernel_regression,
    minimum_contrast,
    minimum_contrast_regression,
    weighted_kde,
)
from jdeconv._workflow.to_numpyro import to_numpyro

__all__ = [
    "Status",
    "back_transform",
    "berkson",
    "by_group",
    "cox",
    "criteria",
    "density",
    "frozen",
    "glm",
    "interval",
    "kde",
    "kernel_regression",
    "kernels",
    "load",
    "long_run_mean",
    "minimum_contrast",
    "minimum_contrast_regression",
    "noise",
    "plot",
    "regression",
    "save",
    "summarize",
    "to_numpyro",
    "tune",
    "weighted_kde",
]
