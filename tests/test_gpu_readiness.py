"""What a GPU needs, checked without one, in each estimator and its gradient."""

import re

import jax
import numpy as np
import pytest

import jdeconv as jd
from tests.formulas import bimodal

W = bimodal(200).astype(np.float32)
VALUES = {
    "kde": lambda w, noise: jd.kde(w, noise).quantile(0.3),
    "minimum_contrast": lambda w, noise: jd.minimum_contrast(w, noise, k0=9).raw_pdf(0.0),
    "weighted_kde": lambda w, noise: jd.weighted_kde(w, noise).pdf(0.0),
    "density": lambda w, noise: jd.density(w, noise).posterior(w, noise).mean().sum(),
    "regression": lambda w, noise: jd.regression(w, w**2, noise).predict(0.0),
    "kernel_regression": lambda w, noise: jd.kernel_regression(w, w**2, noise).predict(0.0),
    "contrast_regression": lambda w, n: jd.minimum_contrast_regression(w, w**2, n).predict(0.0),
    "berkson.density": lambda w, noise: jd.berkson.density(w, noise).pdf(0.0),
    "berkson.regression": lambda w, noise: jd.berkson.regression(w, w**2, noise).predict(0.0),
    "replicates": lambda w, _: jd.noise.from_replicates(w.reshape(-1, 2))[1].cf(1.0).sum(),
    "interval": lambda w, n: jd.interval(lambda w: (n.sd * w).mean(), w, clusters=W > 0).high,
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.slow
def test_it_lowers_for_cuda_in_full_precision_with_no_callback(name):
    both = jax.value_and_grad(lambda w, sd: VALUES[name](w, jd.noise.Normal(sd=sd)), (0, 1))
    text = jax.export.export(jax.jit(both), platforms=["cuda"])(W, 0.5).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert "scatter" in text and all(product.count("HIGHEST") == 2 for product in products)
    assert not re.search(r"custom_call @\w*callback", text)
