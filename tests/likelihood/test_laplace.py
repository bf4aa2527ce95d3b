"""The evidence and the solver, against the likelihood written out row by row in float64."""

import jax
import numpy as np
import pytest
from scipy import integrate, interpolate, optimize, stats

import jdeconv as jd
from jdeconv._likelihood import study
from jdeconv._likelihood.laplace import laplace
from jdeconv._likelihood.priors import LogSpline
from jdeconv._likelihood.support import Support
from jdeconv._likelihood.tuned import constants
from jdeconv._rows.rows import observed_rows

RNG = np.random.default_rng(0)
X, Z, SIZES = RNG.gamma(6, 0.5, 1000), RNG.normal(size=1000), RNG.uniform(0.3, 1, 1000)
W, CLAIMS = X + SIZES * Z, RNG.poisson(8 * SIZES * X)
KEPT = W > 4 * SIZES - 1
#: w, its law, and by SciPy each row's likelihood and its chance of being recorded.
CASES = {
    "one sd": (X + Z / 2, jd.noise.Normal(0.5), lambda x: stats.norm.pdf(X + Z / 2, x, 0.5), None),
    "one sd a row": (W, jd.noise.Normal(SIZES), lambda x: stats.norm.pdf(W, x, SIZES), None),
    "Poisson": (
        CLAIMS,
        jd.noise.Poisson(8 * SIZES),
        lambda x: stats.poisson.pmf(CLAIMS, 8 * SIZES * x),
        None,
    ),
    "censored": (
        np.maximum(W, 2),
        jd.noise.Censored(jd.noise.Normal(SIZES), lower=2),
        lambda x: np.where(W > 2, stats.norm.pdf(W, x, SIZES), stats.norm.cdf(2, x, SIZES)),
        None,
    ),
    "truncated": (
        W[KEPT],
        jd.noise.Truncated(jd.noise.Normal(SIZES[KEPT]), lower=4 * SIZES[KEPT] - 1),
        lambda x: stats.norm.pdf(W[KEPT], x, SIZES[KEPT]),
        lambda x: stats.norm.sf(4 * SIZES[KEPT] - 1, x, SIZES[KEPT]),
    ),
}


def studied(w, noise):
    rows = observed_rows(w, noise)
    return study.fit(lambda found, _: found, rows, Support.of(None, rows.dtype, None), None, None)


@pytest.mark.parametrize("case", CASES)
def test_the_evidence_has_the_maximum_of_the_exact_likelihood(case):
    w, noise, likelihood, selection = CASES[case]
    found = studied(w, noise)
    mesh, x = found.mesh, np.linspace(0.005, 12, 1200)
    nodes, rows = np.asarray(mesh.units.value(mesh.nodes), float), likelihood(x[:, None])

    def exact(p):
        masses = stats.gamma.pdf(x, p[0], scale=p[1] / p[0])
        recorded = masses.sum() if selection is None else masses @ selection(x[:, None])
        return -np.log(masses @ rows / recorded).sum()

    def ours(p):
        masses = stats.gamma.pdf(nodes, p[0], scale=p[1] / p[0]) * np.asarray(mesh.widths)
        return float(found.evidence.misfit(masses / masses.sum()))

    best, our_best = (optimize.minimize(f, [6, 3], method="Nelder-Mead").x for f in (exact, ours))
    # Within a third of a standard error, and with nearly all of the information.
    assert exact(our_best) - exact(best) < 0.06
    for away in ([1, 0], [0, 0.15]):
        bends = [f(best + away) + f(best - away) - 2 * f(best) for f in (ours, exact)]
        assert bends[0] == pytest.approx(bends[1], rel=0.05)


def test_a_spline_has_the_mode_and_the_marginal_likelihood_of_the_formula():
    w, noise, likelihood, _ = CASES["one sd"]
    found = studied(w, noise)
    mesh, prior = found.mesh, jax.jit(LogSpline.on)(found.mesh, 0.0, constants("density", "f"))
    nodes, rows = (
        np.asarray(mesh.units.value(mesh.nodes), float),
        np.asarray(prior.penalty.rows, float),
    )
    kernel, widths = likelihood(nodes[:, None]), np.asarray(prior.widths, float)
    basis = interpolate.BSpline.design_matrix(np.arange(129) / 2, np.arange(-3.0, 68), 3).toarray()

    def formula(strength):
        """Newton's method on Poisson's form of the likelihood, and Laplace's formula."""
        scaled, theta = rows * strength[:, None], np.asarray(prior.start, float)

        def parts(theta):
            masses, residuals = (
                widths * np.exp(basis @ theta),
                scaled @ theta - prior.penalty.centre,
            )
            posteriors = kernel * masses[:, None] / (masses @ kernel)
            excess, scores = 1000 * masses - posteriors.sum(1), basis.T @ posteriors
            value = 1000 * masses.sum() - np.log(masses @ kernel).sum() + residuals @ residuals / 2
            hessian = scores @ scores.T + basis.T * excess @ basis + scaled.T @ scaled
            return value, basis.T @ excess + scaled.T @ residuals, hessian

        theta = optimize.minimize(
            lambda t: parts(t)[:2],
            theta,
            jac=True,
            hess=lambda t: parts(t)[2],
            method="trust-exact",
        ).x
        value, _, hessian = parts(theta)
        volume = np.linalg.slogdet(scaled)[1] - np.linalg.slogdet(hessian)[1] / 2
        return widths * np.exp(basis @ theta), volume - value

    ours, theirs = [], []
    for factor in (1, 0.1):
        strength = np.r_[np.ones(3), np.full(64, factor)]
        penalty = prior.penalty.replace(
            rows=(rows * strength[:, None]).astype("f"),
            log_det=prior.penalty.log_det + np.log(strength).sum(),
            bumps=None,
        )
        mode = jax.jit(laplace)(prior.replace(penalty=penalty), found.evidence)
        masses, log_marginal = formula(strength)
        assert mode.converged
        assert integrate.trapezoid(np.abs(prior.values(mode.theta) - masses)) < 3e-3
        ours.append(float(mode.log_marginal))
        theirs.append(log_marginal)
    assert prior.penalty.log_det == pytest.approx(np.linalg.slogdet(rows)[1], abs=1e-2)
    # Constants of the data cancel. The information stands in for the Hessian, which moves this.
    assert np.diff(ours) == pytest.approx(np.diff(theirs), abs=0.3)
    assert abs(np.diff(theirs)) > 1
