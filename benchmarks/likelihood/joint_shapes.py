"""Distributions of several variables on which the joint fit's constants are set.

None is in the panel on which it is scored, and the errors are drawn in another way too.
"""

from collections.abc import Callable

import numpy as np

Rng = np.random.Generator
Sampler = Callable[[Rng, int], np.ndarray]


def ring(rng: Rng, n: int) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi, n)
    return 1.4 * np.c_[np.cos(angle), np.sin(angle)] + 0.22 * rng.normal(size=(n, 2))


def wave(rng: Rng, n: int) -> np.ndarray:
    t = rng.normal(size=n)
    return np.c_[t, np.sin(1.8 * t) + 0.3 * rng.normal(size=n)]


def funnel(rng: Rng, n: int) -> np.ndarray:
    t = rng.normal(size=n)
    return np.c_[t, 0.8 * np.exp(t / 2) * rng.normal(size=n)]


def square(rng: Rng, n: int) -> np.ndarray:
    return rng.uniform(-1.7, 1.7, (n, 2))


def streams(rng: Rng, n: int) -> np.ndarray:
    """Five clumps, each stretched in its own way."""
    fixed = np.random.default_rng(5)
    roots = fixed.normal(size=(5, 3, 3)) * np.array([0.45, 0.25, 0.2]) + 0.15 * np.eye(3)
    label = rng.choice(5, n, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    return fixed.normal(size=(5, 3))[label] + (roots[label] @ rng.normal(size=(n, 3, 1)))[..., 0]


def skewed(rng: Rng, n: int) -> np.ndarray:
    return 1.6 * np.exp(0.5 * rng.multivariate_normal(np.zeros(3), 0.6 * np.eye(3) + 0.4, n))


def helix(rng: Rng, n: int) -> np.ndarray:
    t = rng.uniform(-4, 4, n)
    return np.c_[1.3 * np.cos(t), 1.3 * np.sin(t), 0.4 * t] + 0.25 * rng.normal(size=(n, 3))


def normal(rng: Rng, n: int) -> np.ndarray:
    return rng.multivariate_normal(np.zeros(3), 0.3 * np.eye(3) + 0.7, n)


def halo(rng: Rng, n: int) -> np.ndarray:
    """A symmetric Laplace law, whose scale varies from row to row."""
    return rng.normal(size=(n, 5)) * np.sqrt(rng.gamma(2, 0.5, (n, 1))) * np.linspace(0.7, 1.3, 5)


def blobs(rng: Rng, n: int) -> np.ndarray:
    fixed, label = np.random.default_rng(6), rng.choice(6, n, p=np.arange(2, 8) / 27)
    sds = fixed.uniform(0.3, 0.8, (6, 1)) * fixed.uniform(0.7, 1.3, (6, 5))
    return 0.9 * fixed.normal(size=(6, 5))[label] + sds[label] * rng.normal(size=(n, 5))


def sheets(rng: Rng, n: int) -> np.ndarray:
    """Two flattened clumps in five variables, the first of them bent."""
    fixed, label = np.random.default_rng(7), rng.choice(2, n, p=[0.7, 0.3])
    z = rng.normal(size=(n, 5)) * np.array([1.2, 0.8, 0.5, 0.35, 0.3])
    z[:, 4] += 0.5 * (label == 0) * z[:, 0] * z[:, 1]
    turns = np.linalg.qr(fixed.normal(size=(2, 5, 5)))[0]
    return 0.6 * fixed.normal(size=(2, 5))[label] + (turns[label] @ z[..., None])[..., 0]


SHAPES: tuple[Sampler, ...] = (
    ring,
    wave,
    funnel,
    square,
    streams,
    skewed,
    helix,
    normal,
    halo,
    blobs,
    sheets,
)


def draw(shape: Sampler, n: int, sd: float, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """w, its covariances, and new true points."""
    rng = np.random.default_rng([77, seed, n, *shape.__name__.encode()])
    x = shape(rng, n)
    d = x.shape[1]
    roots = np.linalg.qr(rng.normal(size=(n, d, d)))[0] * rng.lognormal(0, 0.25, (n, 1, d))
    roots *= sd * rng.lognormal(-0.1, 0.25, (n, 1, 1))
    w = x + (roots @ rng.normal(size=(n, d, 1)))[..., 0]
    return w, roots @ roots.transpose(0, 2, 1), shape(rng, 4096)
