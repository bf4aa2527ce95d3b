"""Groups, merged summaries, devices and processes give what a plain call does."""

import shutil
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jdeconv as jd
from jdeconv._base.status import Check, Result
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import observed_rows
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


def test_groups_match_plain_calls_and_fail_alone():
    sizes = {"b": 500, "a": 100, "flat": 9, "one": 1, "tail": 250, "void": 40}
    table = pd.DataFrame(
        {"site": np.repeat(list(sizes), list(sizes.values())), "w": W, "v": WEIGHTS}
    )
    table.loc[table.site == "flat", "w"] = 1.0
    table.loc[table.site == "void", "v"] = 0.0
    table.loc[table.site == "tail", "w"] += RNG.lognormal(0, 2, 250)
    table = table.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="3 of 6 groups failed"):
        labels, fits = jd.by_group(jd.kde, table.w, NOISE, groups=table.site, weights=table.v)
    assert list(labels) == sorted(sizes)
    names = [jd.Status(code).name for code in fits.status.tolist()]
    assert names == ["OK", "OK", "CONSTANT", "TOO_FEW_ROWS", "OK", "TOO_FEW_ROWS"]
    curves = jax.vmap(lambda fit: fit.pdf(X))(fits)
    for i in (0, 1, 4):
        rows = table[table.site == labels[i]]
        assert gap(curves[i], jd.kde(rows.w, NOISE, weights=rows.v).pdf(X)) < 1e-3


def test_grouped_regression_with_an_sd_a_row():
    groups, y = np.arange(900) % 4 * 1000 - 7, np.sin(W)
    noise = jd.noise.Normal(sd=SD)
    labels, fits = jd.by_group(jd.kernel_regression, W, y, noise, groups=groups, bandwidth=0.3)
    rows = groups == labels[2]
    plain = jd.kernel_regression(W[rows], y[rows], jd.noise.Normal(sd=SD[rows]), bandwidth=0.3)
    assert gap(jax.vmap(lambda fit: fit.predict(X))(fits)[2], plain.predict(X)) < 1e-3


@pytest.mark.parametrize("groups", [np.arange(5), np.full(900, np.nan), ["a", None] * 450])
def test_bad_groups(groups):
    with pytest.raises(ValueError, match="groups has"):
        jd.by_group(jd.kde, W, NOISE, groups=groups)


def test_groups_of_one_row_are_marked_without_being_fitted():
    fitted = []

    def estimator(w, noise, weights):
        jax.debug.callback(fitted.append, w[0])
        return Result(check_rows(observed_rows(w, noise, weights)).check)

    groups, weights = np.maximum(np.arange(900), 99), np.arange(900) < 800
    with pytest.warns(UserWarning, match="800 of 801 groups failed .800 TOO_FEW_ROWS"):
        fits = jd.by_group(estimator, W, NOISE, groups=groups, weights=weights)[1]
    assert len(fitted) <= 4 and fits.ok[0]
    assert "only 1 " in fits.message[700] and "only 0 " in fits.message[701]


def test_counts_and_every_field_of_a_law_follow_their_groups():
    class Gained(jd.noise.Observation):
        noise: jd.noise.Noise
        gain: object

    class Totals(Result):
        totals: object

    def estimator(w, law, weights, counts):
        return Totals(Check.passed(), [weights @ x for x in (law.gain, law.noise.sd, counts)])

    groups, counts, law = np.arange(900) % 3, np.arange(900), Gained(jd.noise.Normal(SD), WEIGHTS)
    fits = jd.by_group(estimator, W, law, groups=groups, counts=counts)[1]
    expected = [np.bincount(groups, x) for x in (WEIGHTS, SD, counts)]
    np.testing.assert_allclose(fits.totals, expected, 1e-5)


def test_four_devices():
    subprocess.run([sys.executable, "-m", "tests.on_devices"], check=True, timeout=400)


def test_two_processes_on_loopback():
    """gloo picks its own address, so the processes get a network with nothing but loopback."""
    isolated = ["unshare", "--map-root-user", "--net", "--uts"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("cannot create a network namespace")
    command = [*isolated, sys.executable, "-m", "tests.on_devices", "processes"]
    subprocess.run(command, check=True, timeout=400)


def test_groups_share_a_finer_mesh_if_enough_need_it():
    class Meshed(Result):
        mesh: int

    def estimator(w, noise, weights, mesh=128):
        fine = (w[0] == 0) | (mesh == 512)
        return Meshed(Check.passed().require(fine, jd.Status.MESH_TOO_COARSE), mesh)

    def fits(count):
        w, noise = np.arange(count) == 0, jd.noise.Exact()
        return jd.by_group(estimator, 1.0 * w, noise, groups=np.arange(count))[1]

    assert fits(50).ok.all() and fits(50).mesh.min() == 512
    with pytest.warns(UserWarning, match="1 of 200 groups failed .1 MESH_TOO_COARSE"):
        assert fits(200).mesh.max() == 128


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
