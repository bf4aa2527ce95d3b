"""Merged summaries, devices and processes give what a plain call does."""

import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import jdeconv as jd
from tests.formulas import bimodal, gap

RNG = np.random.default_rng(0)
W, X, NOISE = bimodal(900), np.linspace(-5, 5, 41), jd.noise.Normal(sd=0.5)
SD, WEIGHTS = RNG.uniform(0.3, 0.7, 900), RNG.uniform(size=900) * np.repeat([1, 3, 0.5], 300)
CHUNKS = [slice(0, 300), slice(300, 300), slice(300, 301), slice(301, 900)]


@pytest.mark.parametrize("estimator", [jd.kde, jd.minimum_contrast, jd.density])
def test_merged_summaries_match_the_plain_call(estimator):
    total = sum(
        jd.summarize(W[c], jd.noise.Normal(sd=SD[c]), weights=WEIGHTS[c], bounds=(-9, 12))
        for c in CHUNKS
    )
    expected = estimator(W, jd.noise.Normal(sd=SD), weights=WEIGHTS).pdf(X)
    assert total.rows == 900 and gap(estimator(total).pdf(X), expected) < 1e-3


def test_rows_outside_the_bounds_are_counted_and_left_out():
    total = jd.summarize(np.append(W, [50, -1e9]) + 100, NOISE, bounds=(90, 110))
    assert (total.rows, total.outside) == (900, 2)
    with pytest.warns(UserWarning, match="2 rows lay outside"):
        assert gap(jd.kde(total).pdf(X + 100), jd.kde(W, NOISE).pdf(X)) < 1e-4


def test_many_merges_do_not_drift():
    one = total = jd.summarize(W, NOISE, bounds=(-10, 10))
    for _ in range(17):
        total += total
    for _ in range(3000):
        total += one
    assert total.rows == 900 * (2**17 + 3000)
    assert gap(total.summary.comb / (2**17 + 3000), one.summary.comb) < 3e-7


@pytest.mark.parametrize(
    ("noise", "bounds"),
    [(NOISE, (-10, 11)), (jd.noise.Normal(sd=0.6), (-10, 10)), (jd.noise.Laplace(0.5), (-10, 10))],
)
def test_summaries_that_differ_refuse_to_merge(noise, bounds):
    with pytest.raises(ValueError, match="do not match"):
        jd.summarize(W, NOISE, bounds=(-10, 10)) + jd.summarize(W, noise, bounds=bounds)


def test_a_summary_of_nothing_cannot_be_fitted():
    with pytest.raises(ValueError, match="Too few rows"):
        jd.kde(jd.summarize([], NOISE, bounds=(-10, 10)))


@pytest.mark.slow
def test_four_devices():
    subprocess.run([sys.executable, "-m", "tests.on_devices"], check=True, timeout=400)


@pytest.mark.slow
def test_two_processes_on_loopback():
    """gloo picks its own address, so the processes get a network with nothing but loopback."""
    isolated = ["unshare", "--map-root-user", "--net", "--uts"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("cannot create a network namespace")
    command = [*isolated, sys.executable, "-m", "tests.on_devices", "processes"]
    subprocess.run(command, check=True, timeout=400)


def test_a_summary_is_made_under_scan_and_grad():
    w, noise = np.random.default_rng(2).normal(size=(4, 64)), jd.noise.Normal(sd=0.4)

    def streamed(shift):
        def part(chunk):
            return jd.summarize(chunk + shift, noise, bounds=(-6, 6), cells=256)

        total = jax.lax.scan(lambda total, chunk: (total + part(chunk), None), part(w[0]), w[1:])[0]
        return jd.kde(total, bandwidth=0.3).cdf(0.5)

    whole = jd.kde(w.ravel(), noise, bandwidth=0.3)
    value, slope = jax.jit(jax.value_and_grad(streamed))(0.0)
    np.testing.assert_allclose([value, -slope], [whole.cdf(0.5), whole.pdf(0.5)], 1e-3)
