"""The model of the National Cancer Institute's method for usual intakes, as a baseline.

On a Box-Cox scale, an amount is a normal X, plus a shift for the second recall, plus a normal
error. If there are zeros, the logit of the chance of an amount is normal too, and correlated with
X. All is fitted by maximum likelihood, with the power from 0 to 1, and transformed back by
quadrature.
"""

import numpy as np
from scipy import optimize, special, stats

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS /= _WEIGHTS.sum()
_PEOPLE = special.ndtri(stats.qmc.Sobol(2, rng=0).random(2**14))


def log_likelihood(theta: np.ndarray, matrix: np.ndarray, two_part: bool) -> float:
    """The amounts' part is normal. The zeros' part is an integral over the logit, given them."""
    power, mean, shift, log_sd, log_error, logit, logit_sd, r = theta
    eaten = matrix > 0
    y, count = np.where(eaten, matrix, 1), eaten.sum(1)
    t = eaten * (special.boxcox(y, power) - mean - np.array([0, shift]))
    between, within = np.exp(2 * log_sd), np.exp(2 * log_error)
    total, sums = within + count * between, t.sum(1)
    squares = (np.sum(t**2, 1) - between * sums**2 / total) / within
    logs = (power - 1) * np.log(y).sum(1) - (count - 1) * log_error - (squares + np.log(total)) / 2
    if two_part:
        centre = logit + logit_sd * r * between**0.5 * sums / total
        sd = logit_sd * np.sqrt(1 - r**2 * count * between / total)
        eta = centre[:, None] + sd[:, None] * _NODES
        seen = np.sum(~np.isnan(matrix), 1)
        logs += np.log(
            np.exp(count[:, None] * eta - seen[:, None] * np.log1p(np.exp(eta))) @ _WEIGHTS
        )
    return logs.mean()


def percentiles(matrix: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Those of the long-run mean, over both recalls."""
    logs, two_part = np.log(matrix[matrix > 0]), bool(np.any(matrix == 0))
    unit, log_sd = np.exp(logs.mean()), np.log(0.7 * logs.std())
    start = np.array([0.2, 0, 0, log_sd, log_sd, 0, 1, 0])
    free = 8 if two_part else 5
    bounds = [(0, 1), *[(-5, 5)] * 5, (0.01, 5), (-0.99, 0.99)][:free]

    def misfit(theta: np.ndarray) -> float:
        return -log_likelihood(np.r_[theta, start[free:]], matrix / unit, two_part)

    found = optimize.minimize(misfit, start[:free], method="SLSQP", bounds=bounds, tol=1e-10)
    assert found.success, found.message
    power, mean, shift, log_sd, log_error, logit, logit_sd, r = np.r_[found.x, start[free:]]
    x = mean + np.exp(log_sd) * _PEOPLE[:, :1] + np.array([0, shift])
    t = np.maximum(x[..., None] + np.exp(log_error) * _NODES, -0.999 / max(power, 1e-9))
    usual = unit * (special.inv_boxcox(t, power) @ _WEIGHTS).mean(1)
    if two_part:
        usual *= special.expit(logit + logit_sd * _PEOPLE @ np.array([r, (1 - r**2) ** 0.5]))
    return np.quantile(usual, levels)
