"""The weighted KDE in plain float64 NumPy, with its n × n matrix."""

import numpy as np
from numpy.polynomial.hermite_e import HermiteE
from scipy import linalg, optimize, stats

from tests.formulas import CFS


def on_simplex(q, b):
    """The minimiser of ½ p'qp − b'p: its support by non-negative least squares, then exactly."""
    root = linalg.cholesky(q)
    heavy = 1e3 * np.abs(root).max()
    matrix = np.vstack([root, np.full(len(b), heavy)])
    target = np.append(linalg.solve_triangular(root, b, trans="T"), heavy)
    free = optimize.nnls(matrix, target, maxiter=100 * len(b))[0] > 0
    along_b, along_one = linalg.solve(q[np.ix_(free, free)], np.c_[b[free], np.ones(free.sum())]).T
    p = np.zeros(len(b))
    p[free] = along_b + along_one * (1 - along_b.sum()) / along_one.sum()
    return p


def _with_ridge(q, b, v, ridge):
    return on_simplex(q + np.diag(ridge * np.sum(v**2) ** 2 / v), b)


def _shares(n, weights):
    return np.full(n, 1 / n) if weights is None else weights / np.sum(weights)


def normal_kernels(x, w, cov):
    """N(x_i − w_j; cov), for one variable or several."""
    x, w = (np.reshape(points, (len(points), -1)) for points in (x, w))
    return stats.multivariate_normal(cov=cov).pdf(x[:, None] - w).reshape(len(x), len(w))


def normal_program(w, cov, bandwidth, ridge, weights=None):
    """p for normal errors. `cov` and `bandwidth` are variances, or covariance matrices."""
    v = _shares(len(w), weights)
    q, b = (normal_kernels(w, w, 2 * bandwidth + k * cov) for k in (2, 1))
    return _with_ridge(q, b @ v, v, ridge)


def fourier_program(w, sd, family, h, ridge, weights=None, mean=0.0):
    """p for any law, with one sd a row. Kernels stand at w less `mean` times sd."""
    v, t = _shares(len(w), weights), (np.arange(3000) + 0.5) * 7 / (3000 * h)
    cf = CFS[family](np.outer(t, sd))
    measure = np.exp(-((h * t) ** 2)) * (t[1] - t[0]) / np.pi
    waves = np.exp(1j * np.outer(t, w - mean * sd))
    q = (waves.conj().T * (measure * (np.abs(cf) ** 2 @ v))) @ waves
    b = waves.conj().T @ (measure * ((np.exp(1j * np.outer(t, w)) * cf.conj()) @ v))
    return _with_ridge(q.real, b.real, v, ridge)


def absolute_program(w, sd, h, ridge):
    """p for the rounded absolute difference, by SciPy's sequential quadratic programming."""
    n, (y, step) = len(w), np.linspace(w.min() - 6, w.max() + 6, 1500, retstep=True)
    blurred, naive = normal_kernels(y, w, h**2 + sd**2), normal_kernels(y, w, h**2).mean(1)
    s = np.sqrt(step * np.sum(naive**2) / (2 * np.sqrt(np.pi) * n * h))

    def objective(r):
        residual = blurred @ r / n - naive
        size = np.hypot(residual, s / 10)
        value = s * step * size.sum() + ridge / (2 * n**3) * r @ r
        return n**2 * value, n * s * step * (residual / size) @ blurred + ridge / n * r

    total = optimize.LinearConstraint(np.ones(n), n, n)
    options = {"bounds": [(0, None)] * n, "constraints": total, "options": {"maxiter": 2000}}
    return optimize.minimize(objective, np.ones(n), jac=True, tol=1e-14, **options).x / n


def held_out_likelihood(w, cov, bandwidth, ridge, folds):
    """The mean over rows of log f̂ ∗ η, with f̂ fitted without the row's fold."""
    total = 0.0
    for fold in np.unique(folds):
        kept, held = w[folds != fold], w[folds == fold]
        p = normal_program(kept, cov, bandwidth, ridge)
        total += np.log(normal_kernels(held, kept, bandwidth + cov) @ p).sum()
    return total / len(w)


def sheather_jones(w):
    """The direct plug-in bandwidth, by double sums."""
    n = len(w)

    def roughness(r, g):
        z = (w[:, None] - w) / g
        terms = HermiteE.basis(2 * r)(z) * stats.norm.pdf(z)
        return (-1) ** r * terms.sum() / (n * (n - 1) * g ** (2 * r + 1))

    b = 1.23 * min(w.std(ddof=1), stats.iqr(w) / 1.349) * n ** (-1 / 9)
    g = (2.394 / (n * roughness(3, b))) ** (1 / 7)
    return (2 * np.sqrt(np.pi) * n * roughness(2, g)) ** (-1 / 5)
