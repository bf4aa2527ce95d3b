"""One small file of each kind, with the numbers that it gave when it was made.

`python -m tests.workflow.samples` writes those that are missing, and with names, or `all`, writes
those again. A sample that has been released stands for users' files, and must be left as it is.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jdeconv as jd
from jdeconv import noise

FOLDER = Path(__file__).with_name("saved")
_Z = np.random.default_rng(0).normal(size=(6, 200))
_X, _ERRORS = _Z[0], 0.4 * _Z[1:3].T
_REPLICATES, _SD = _X[:, None] + _ERRORS, np.linspace(0.3, 0.5, 200)
W, Y, NOISE = _REPLICATES[:, 0], np.sin(_X) + 0.2 * _Z[3], noise.Normal(sd=0.4)
TABLE = pd.DataFrame({"âge": _X + _Z[4], "band": pd.cut(_Z[5], [-9, 0, 9])})
PAIRS, COV = np.c_[W, Y], noise.MultivariateNormal(cov=0.03 * np.eye(2))
X = np.array([-0.5, 0.3, 1.2])


def _double():
    with jax.enable_x64():
        return jd.kde(W, NOISE, bandwidth=0.3)


def _following():
    sd = np.tile([0.1, 0.3], 100)
    return jd.density(np.exp(0.2 * _X + 4 * sd) + sd * _Z[1], noise.Normal(sd), support=(0, None))


def _stack():
    samples = np.stack([W, W + 1, 0 * W])
    return jax.vmap(lambda w: jd.kde(w, NOISE, bandwidth=0.3, cells=256))(samples)


# What is asked of a sample is kept with its numbers, so these can change.
_CDF, _CURVE, _LAW = "f.cdf(X)", "f.predict(X)", "f.log_prob(X[:, None, None], X[:, None])"
_RAW, _ERROR = f"{_CDF}; f.raw_pdf([0.3, 30.0])", "f.cdf(X[:, None]); f.cf(X[:, None]).real"
_ROWS, _COUNTS = "covariates=TABLE[:3]", "f.log_prob(np.array([1.0, 4.0]), 0.3)"
_TABLE = "f.params; f.bse; f.scale; f.naive.params"
SAMPLES = {
    "normal": (lambda: noise.Normal(sd=pd.Series([0.5, 2.0], ["a", "b"])), _LAW),
    "exact": (noise.Exact, "f.sd"),
    "laplace": (lambda: noise.Laplace(sd=0.5), _LAW),
    "uniform": (lambda: noise.Uniform(sd=2.0), _LAW),
    "student_t": (lambda: noise.StudentT(sd=0.5, df=[3, 9]), _LAW),
    "poisson": (lambda: noise.Poisson(exposure=[2, 7]), _COUNTS),
    "binomial": (lambda: noise.Binomial(trials=[5, 9]), _COUNTS),
    "multivariate_normal": (lambda: COV, "f.logpdf(X[:2])"),
    "censored": (lambda: noise.Censored(NOISE, lower=[0.0, 0.5]), _LAW),
    "truncated": (lambda: noise.Truncated(NOISE, lower=-1.0, upper=2.0), _LAW),
    "estimated_error": (lambda: noise.from_sample(np.exp(_ERRORS[:, 0])), _ERROR),
    "estimated_mean_error": (lambda: noise.from_replicates(_REPLICATES)[1], _ERROR),
    "estimated_normal": (
        lambda: noise.from_replicates(_REPLICATES, family="normal")[1],
        "f.sd; f.single().sd",
    ),
    "normal_scale_mixture": (
        lambda: noise.from_asymmetry(np.random.default_rng(0).normal(np.tile(_X**2, 40), 0.7)),
        _ERROR,
    ),
    "kernel_density": (lambda: jd.kde(W, NOISE, bandwidth=0.3), f"{_RAW}; f.bandwidth"),
    "sinc_density": (lambda: jd.minimum_contrast(W, NOISE, cutoff=2.0), f"{_CDF}; f.cutoff"),
    "finite_sinc_density": (
        lambda: jd.minimum_contrast(W, NOISE, cutoff=2.0, k0=4),
        "f.raw_pdf(X); f.coefficients",
    ),
    "weighted_density": (
        lambda: jd.weighted_kde(W, NOISE, bandwidth=0.3, ridge=1.0),
        "f.pdf(X); f.weights[:3]; f.ridge",
    ),
    "weighted_joint_density": (
        lambda: jd.weighted_kde(PAIRS, COV, bandwidth=0.1 * np.eye(2), ridge=1.0),
        "f.pdf(X[:2])",
    ),
    "kernel_curve": (lambda: jd.kernel_regression(W, Y, NOISE, bandwidth=0.3, degree=1), _CURVE),
    "sinc_curve": (lambda: jd.minimum_contrast_regression(W, Y, NOISE, cutoff=2.0), _CURVE),
    "berkson_density": (lambda: jd.berkson.density(W, noise.Laplace(_SD), weights=_SD), _CDF),
    "berkson_curve": (lambda: jd.berkson.regression(W, Y, NOISE), _CURVE),
    "density": (lambda: jd.density(W, NOISE), f"{_CDF}; f.degrees_of_freedom"),
    "density_with_covariates": (
        lambda: jd.density(W, NOISE, point_mass=0.1, covariates=TABLE),
        f"{_CDF}; f.null_share; f.given(TABLE[:1]).cdf(X)",
    ),
    "density_that_follows_sd": (_following, "f.given(noise=NOISE).cdf(3 + X)"),
    "curve": (lambda: jd.regression(W, Y, NOISE, covariates=TABLE), f"f.predict(X, {_ROWS})"),
    "glm": (
        lambda: jd.glm(W, Y, NOISE, covariates=TABLE),
        f"{_TABLE}; f.predict(X, {_ROWS}); f.density.cdf(X)",
    ),
    "glm_of_two": (
        lambda: jd.glm(PAIRS, _Z[4] + _X > 0, COV, family="binomial"),
        "f.predict(X[:2])",
    ),
    "cox": (lambda: jd.cox(W, np.exp(_Z[4] - _X / 2), _Z[5] < 1, NOISE), f"f.params; {_CURVE}"),
    "joint_density": (lambda: jd.density(PAIRS, COV), "f.pdf(X[:2])"),
    "normal_mixture": (lambda: jd.density(PAIRS, COV).marginal(1), _CDF),
    "long_run_mean": (
        lambda: jd.long_run_mean(np.exp(_REPLICATES) * (_Z[3:5].T < 1), covariates=TABLE),
        f"f.cdf(1 + X); f.power; f.posterior(np.c_[1 + X, [0, 1, 2]], {_ROWS}).mean()",
    ),
    "back_transformed": (
        lambda: jd.back_transform(jd.density(W, NOISE), power=0.2, noise=NOISE),
        "f.cdf(1 + X)",
    ),
    "summary": (
        lambda: jd.summarize(W, NOISE, bounds=(-2, 5), cells=256),
        "f.outside; (f + f).rows; jd.kde(f, bandwidth=0.3).cdf(X)",
    ),
    "frozen": (lambda: jd.frozen(jd.density(W, NOISE)), f"{_CDF}; f.lengths"),
    "stack": (_stack, "f.status; f.bandwidth[:2]; f[1].cdf(X)"),
    "float64": (_double, "f.pdf(X)"),
}


def answer(question, f):
    """The questions are this project's own, from `SAMPLES`."""
    return np.asarray(eval(question, globals() | {"f": f}), float).ravel().tolist()


def expected():
    """For each sample, its questions and their answers."""
    file = FOLDER / "expected.json"
    return json.loads(file.read_text()) if file.exists() else {}


def main(chosen):
    found = expected()
    FOLDER.mkdir(exist_ok=True)
    for name, (make, questions) in SAMPLES.items():
        if name not in found or name in chosen or "all" in chosen:
            jd.save(FOLDER / f"{name}.npz", fit := make())
            with jax.enable_x64(name == "float64"):
                found[name] = {x: answer(x, fit) for x in questions.split("; ")}
            lines = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in found.items())
            (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
