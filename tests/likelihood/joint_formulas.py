"""The joint fit's formulas in float64, one row at a time."""

import numpy as np
from scipy import special, stats


def catalogue(n, seed=0):
    """Two clusters. Some coordinates are unmeasured, exact, or perfectly correlated."""
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((n, 1)) < 0.35, [2.5, 1.5], [-1, 0]) + rng.normal(0, [0.7, 0.5], (n, 2))
    roots = 0.4 * np.eye(2) + 0.15 * rng.normal(size=(n, 2, 2))
    roots[1::10, 0], roots[2::10, :, 0] = 0, 0
    w, cov = x + (roots @ rng.normal(size=(n, 2, 1)))[..., 0], roots @ roots.mT
    w[::10, 1], cov[::10, 1], cov[::10, 1, 1] = np.nan, np.nan, np.inf
    return w, cov


def parts(fit):
    return [np.asarray(x, float) for x in (fit.shares, fit.means, fit.covariances)]


def logpdf(shares, means, covs, x):
    each = [stats.multivariate_normal(m, v).logpdf(x) for m, v in zip(means, covs, strict=True)]
    return special.logsumexp(np.transpose(each), -1, shares)


def posterior(shares, means, covs, w, cov):
    """One row's log-likelihood, and the shares, means and covariances of its X."""
    seen = np.isfinite(np.diag(cov))
    total = (covs + np.nan_to_num(cov, posinf=0))[:, seen][:, :, seen]
    pairs = zip(means[:, seen], total, strict=True)
    logs = np.log(shares) + [stats.multivariate_normal(m, c).logpdf(w[seen]) for m, c in pairs]
    gains = covs[:, :, seen] @ np.linalg.inv(total)
    centres = means + (gains @ (w - means)[:, seen, None])[..., 0]
    return special.logsumexp(logs), special.softmax(logs), centres, covs - gains @ covs[:, seen]


def moments(shares, means, covs):
    mean = shares @ means
    return mean, np.tensordot(shares, covs, 1) + (means - mean).T * shares @ (means - mean)


def extreme_deconvolution(shares, means, covs, w, cov, steps):
    """The EM steps of Bovy, Hogg and Roweis (2011), with no prior."""
    for _ in range(steps):
        rows = [posterior(shares, means, covs, *row)[1:] for row in zip(w, cov, strict=True)]
        q, centres, spreads = map(np.array, zip(*rows, strict=True))
        each = [moments(p / p.sum(), centres[:, k], spreads[:, k]) for k, p in enumerate(q.T)]
        shares, (means, covs) = q.mean(0), map(np.array, zip(*each, strict=True))
    return shares, means, covs
