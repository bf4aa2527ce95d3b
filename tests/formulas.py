"""The estimators in plain float64 NumPy, straight from their formulas and with no grid."""

import math

import jax
import numpy as np
from scipy import optimize, special

import jdeconv as jd

KERNELS = {
    "triweight": jd.kernels.BandLimited(2, 3),
    "power8": jd.kernels.BandLimited(2, 8),
    "sinc": jd.kernels.Sinc(),
    "gaussian": jd.kernels.Gaussian(),
}
TRANSFORMS = {
    "triweight": lambda u: np.maximum(1 - u**2, 0) ** 3,
    "power8": lambda u: np.maximum(1 - u**2, 0) ** 8,
    "sinc": lambda u: 1.0 * (u <= 1),
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}


class Exponential(jd.noise.Noise):
    """A user's law, skewed and biased."""

    def standard_cf(self, t):
        return 1 / (1 - 1j * t)


LAWS = {"normal": jd.noise.Normal, "laplace": jd.noise.Laplace, "exponential": Exponential}
CFS = {
    "normal": lambda t: np.exp(-(t**2) / 2),
    "laplace": lambda t: 1 / (1 + t**2 / 2),
    "exponential": lambda t: 1 / (1 - 1j * t),
    "uniform": lambda t: np.sinc(math.sqrt(3) * t / np.pi),
}


def noise_of(case):
    """The error law of a reference case."""
    error = case["inputs"]["error"]
    return LAWS[error["family"]](sd=error["sd"])


def bimodal(n, seed=0, sd=0.5):
    """A seeded sample of W."""
    rng = np.random.default_rng(seed)
    return rng.choice([-1.5, 2.0], n) + rng.normal(size=n) * 0.8 + rng.normal(size=n) * sd


def gap(found, expected):
    """The largest difference, as a share of the peak."""
    expected = np.asarray(expected, float)
    return np.abs(np.asarray(found, float) - expected).max() / np.abs(expected).max()


def assert_derivatives(function, x, step=1e-3, rtol=1e-4, second_rtol=None):
    """Check the first two derivatives of a scalar function against finite differences, in x64."""
    plain, both = jax.jit(function), jax.jit(lambda x: jax.jvp(jax.grad(function), (x,), (1.0,)))
    a, b, c, d, e = (float(plain(x + k * step)) for k in range(-2, 3))
    first, second = both(x)
    np.testing.assert_allclose(first, (a - 8 * b + 8 * d - e) / (12 * step), rtol=rtol)
    curvature = (-a + 16 * b - 30 * c + 16 * d - e) / (12 * step**2)
    np.testing.assert_allclose(second, curvature, rtol=second_rtol or 30 * rtol)


class Formula:
    """Sums over rows and frequencies."""

    def __init__(self, w, sd, family="normal", kernel="triweight", weights=None, nodes=400):
        self.w = np.asarray(w, float)
        self.sd = np.broadcast_to(np.asarray(sd, float), self.w.shape)
        v = np.ones(len(self.w)) if weights is None else np.asarray(weights, float)
        self.v = v / v.sum()
        self.n = 1 / np.sum(self.v**2)
        self.cf, self.transform = CFS[family], TRANSFORMS[kernel]
        self.support, self.mu2 = (12.0, 1) if kernel == "gaussian" else (1.0, 6)
        self.nodes = special.roots_legendre(nodes)

    def spectrum(self, h):
        """Frequencies, weights for (1/2π) ∫ over the band, ψ and its variance."""
        u, weights = self.nodes
        t = (u + 1) / 2 * self.support / h
        sums = np.zeros((3, len(t)), complex)
        for rows in np.array_split(np.arange(len(self.w)), 1 + len(self.w) * len(t) // 10**6):
            cf, v = self.cf(np.outer(t, self.sd[rows])), self.v[rows]
            power = np.abs(cf) ** 2
            sums += (
                (np.exp(1j * np.outer(t, self.w[rows])) * cf.conj()) @ v,
                power @ v,
                power @ v**2,
            )
        total = sums[1].real
        return t, weights * self.support / (2 * np.pi * h), sums[0] / total, sums[2].real / total**2

    def pdf(self, h, x):
        t, weights, psi, _ = self.spectrum(h)
        return (np.exp(-1j * np.outer(x, t)) @ (weights * self.transform(h * t) * psi)).real

    def cdf(self, h, x):
        t, weights, psi, _ = self.spectrum(h)
        return (
            0.5 - (np.exp(-1j * np.outer(x, t)) @ (weights * self.transform(h * t) * psi / t)).imag
        )

    def variance(self, h, r=0):
        t, weights, _, variance = self.spectrum(h)
        return weights @ (t ** (2 * r) * self.transform(h * t) ** 2 * variance)

    def cv(self, h):
        t, weights, psi, variance = self.spectrum(h)
        k, power = self.transform(h * t), np.abs(psi) ** 2
        return weights @ (k**2 * power - 2 * k * (power - variance) * self.n / (self.n - 1))

    def normal_roughness(self, r):
        variance = np.cov(self.w, aweights=self.v) - self.v @ self.sd**2
        constant = math.factorial(2 * r) / (2 ** (2 * r + 1) * math.factorial(r) * np.sqrt(np.pi))
        return constant / variance ** (r + 0.5)

    def pilot(self):
        """The second pilot bandwidth, and θ₂."""
        theta, scale = self.normal_roughness(4), self.w.std()
        for r in (3, 2):

            def balance(h, r=r, theta=theta):
                return np.log(self.variance(h, r) / (h**2 * self.mu2 * theta))

            h = optimize.brentq(balance, max(scale / 50, self.sd.max() / 10), 3 * scale, xtol=1e-13)
            t, weights, psi, _ = self.spectrum(h)
            theta = weights @ (t ** (2 * r) * np.abs(self.transform(h * t) * psi) ** 2)
        return h, theta

    def criterion(self, name):
        if name == "cv":
            return self.cv
        g, theta = (None, self.normal_roughness(2)) if name == "normal_reference" else self.pilot()
        if name != "bootstrap":
            return lambda h: self.variance(h) + h**4 * self.mu2**2 * theta / 4
        t, weights, psi, _ = self.spectrum(g)
        truth = weights * np.abs(self.transform(g * t) * psi) ** 2

        def bootstrap(h):
            k = self.transform(h * t)
            return self.variance(h) + truth @ ((1 - k) ** 2 - k**2 / self.n)

        return bootstrap

    def bandwidth(self, name, low, high, points=60):
        """The largest local minimiser of a criterion, from a dense scan."""
        criterion, grid = self.criterion(name), np.geomspace(low, high, points)
        values = np.array([criterion(h) for h in grid])
        k = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))[-1]
        return optimize.minimize_scalar(criterion, bracket=grid[k : k + 3], tol=1e-10).x
