"""Local polynomial deconvolution in plain float64 NumPy, with a sum over rows and no grid."""

import numpy as np
from numpy.polynomial import HermiteE, Polynomial
from scipy import special

from tests.formulas import CFS, TRANSFORMS


def curved(n, seed=0, sd=0.4):
    """A seeded sample of (W, Y)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return x + sd * rng.normal(size=n), np.sin(1.5 * x) + 0.25 * rng.normal(size=n)


def _derivative(kernel, r, s):
    if kernel == "gaussian":
        return (-1) ** r * HermiteE.basis(r)(s) * TRANSFORMS[kernel](s)
    power = {"triweight": 3, "power8": 8, "sinc": 0}[kernel]
    return (Polynomial([1, 0, -1]) ** power).deriv(r)(s)


def row_terms(w, sd, x, h, degree, kernel, family="normal", weights=None):
    """Each row's term in S_r(x), of shape (2 degree + 1, points, rows)."""
    v = np.ones(len(w)) if weights is None else weights
    v, end = v / v.sum(), (12 if kernel == "gaussian" else 1) / h
    u, rule = special.roots_legendre(300)
    t, rule = (u + 1) / 2 * end, rule * end / (2 * np.pi)
    cf = CFS[family](np.outer(t, np.broadcast_to(sd, len(w))))
    rows = v * np.exp(1j * np.outer(t, w)) * cf.conj() / (np.abs(cf) ** 2 @ v)[:, None]
    waves = np.exp(-1j * np.outer(x, t)) * rule
    orders = range(2 * degree + 1)
    return np.array([(waves * 1j**r * _derivative(kernel, r, h * t) @ rows).real for r in orders])


def normal_equations(terms, y):
    """S_0 … S_2p and T_0 … T_p."""
    return terms.sum(-1), terms[: len(terms) // 2 + 1] @ y


def local_polynomial(w, y, sd, x, h, degree, kernel, family="normal", weights=None):
    """The textbook estimator."""
    s, t = normal_equations(row_terms(w, sd, x, h, degree, kernel, family, weights), y)
    matrix = s[np.add.outer(range(degree + 1), range(degree + 1))]
    return np.linalg.solve(matrix.transpose(2, 0, 1), t.T[..., None])[:, 0, 0]


def triweight_ridge(w, sd, h, cf, v):
    """The automatic ridge of a local constant fit, for weights that add up to 1."""
    u, rule = special.roots_legendre(300)
    t = (u + 1) / (2 * h)
    energy = rule / (2 * np.pi * h) * TRANSFORMS["triweight"](h * t) ** 2
    laws = cf(np.outer(t, np.broadcast_to(sd, len(w))))
    total = np.abs(laws) ** 2 @ v
    psi = (np.exp(1j * np.outer(t, w)) * laws.conj()) @ v / total
    variance, exact = np.abs(laws) ** 2 @ v**2 / total**2, v @ v
    typical = energy @ (np.abs(psi) ** 2 * exact / variance)
    return 3 * np.sqrt(typical * energy @ (variance - exact) + 0.1 * (energy.sum() * exact) ** 2)
