import numpy as np
import pytest
from scipy import integrate

import jdeconv as jd
from jdeconv._fourier.bandwidths import KAPPA, LAMBDA
from tests.formulas import Formula, bimodal, gap, noise_of

W, NOISE = bimodal(200), jd.noise.Normal(sd=0.5)
FORMULA = Formula(W, 0.5, kernel="sinc")


def test_reference_curves(cases):
    for name, case in cases("minimum_contrast_*").items():
        given, expected = case["inputs"], case["expected"]
        fit = jd.minimum_contrast(given["w"], noise_of(case), cutoff=expected["m"])
        assert gap(np.maximum(fit.raw_pdf(given["x"]), 0), expected["pdf"]) < 1e-4, name


@pytest.mark.parametrize("k0", [1, 6])
def test_on_its_grid_it_is_the_sinc_kde_and_beyond_k0_it_is_zero(k0):
    ell, k = 0.9, np.arange(-12, 13)
    fit = jd.minimum_contrast(W, NOISE, cutoff=np.pi * ell, k0=k0)
    kde = FORMULA.pdf(1 / (np.pi * ell), W.mean() + k / ell)
    assert gap(fit.raw_pdf(W.mean() + k / ell), np.where(abs(k) <= k0, kde, 0)) < 1e-4
    assert gap(fit.coefficients, kde[abs(k) <= k0] / ell**0.5) < 1e-4

    x = np.linspace(-40, 40, 8001)
    pdf, raw = np.asarray(fit.pdf(x), float), np.asarray(fit.raw_pdf(x), float)
    assert np.trapezoid(pdf, x) == pytest.approx(1, abs=1e-4)
    assert np.corrcoef(pdf[pdf > 0], raw[pdf > 0])[0, 1] > 1 - 1e-7
    increase = fit.raw_cdf(x) - fit.raw_cdf(x[0])
    assert gap(increase, integrate.cumulative_trapezoid(raw, x, initial=0)) < 1e-4


def test_the_cutoff_minimises_the_penalised_contrast():
    def contrast(cutoff):
        t, weights, psi, variance = FORMULA.spectrum(1 / cutoff)
        return weights @ (KAPPA * variance * (1 + LAMBDA * (0.5 * t) ** 2 / 2) - abs(psi) ** 2)

    cutoffs = np.geomspace(0.3, 6, 150)
    fit = jd.minimum_contrast(W, NOISE)
    assert contrast(float(fit.cutoff)) <= min(map(contrast, cutoffs)) + 1e-7
    k = np.arange(len(fit.coefficients)) - len(fit.coefficients) // 2
    ell, x = fit.cutoff / np.pi, np.linspace(-5, 5, 21)
    series = np.sinc(ell * (x[:, None] - fit.centre) - k) @ fit.coefficients * ell**0.5
    assert gap(series, fit.raw_pdf(x)) < 1e-3


@pytest.mark.parametrize("noise", [NOISE, jd.noise.Laplace(sd=0.5)])
def test_rounding_does_not_draw_the_cutoff_to_its_period(noise):
    rounded = jd.minimum_contrast(np.round(W * 1.5) / 1.5, noise)
    assert rounded.cutoff == pytest.approx(float(jd.minimum_contrast(W, noise).cutoff), rel=0.1)


def test_bad_options():
    with pytest.raises(ValueError, match="positive"):
        jd.minimum_contrast(W, NOISE, cutoff=-2.0)
    with pytest.raises(ValueError, match="limit"):
        jd.minimum_contrast(W, NOISE, k0=10**6)
