"""Strata and groups give the variances of R's survey package, whose formula `linearised` is."""

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from scipy import stats

import jdeconv as jd
from tests.formulas import assert_derivatives

RNG = np.random.default_rng(0)
SIZES = [2] * 8 + [3, 5, 8]
CLUSTER = RNG.permutation(np.repeat(np.arange(32), RNG.integers(4, 12, 32)))
STRATUM, N = np.repeat(np.arange(11), SIZES)[CLUSTER], len(CLUSTER)
#: Numbered from 0 in each stratum, as surveys publish them.
LABEL = CLUSTER - (np.cumsum(SIZES) - SIZES)[STRATUM]
W = RNG.normal(size=N) + RNG.normal(size=32)[CLUSTER] / 2 + STRATUM / 2
V, GROUP = RNG.uniform(5, 30, N), np.where(RNG.random(N) < (CLUSTER % 3) / 3, "a", "b")
DESIGN = {"strata": STRATUM, "clusters": LABEL, "bias_rate": None}


def mean_and_total(w, weights=None):
    weights = 1 + 0 * w if weights is None else weights
    return (w * weights).sum() / weights.sum(), (w * weights).sum()


def linearised(weights, strata=STRATUM, clusters=CLUSTER):
    scores = weights * (W - np.average(W, weights=weights)) / weights.sum(), weights * W
    totals = pd.DataFrame(np.transpose(scores)).groupby([strata, clusters]).sum().groupby(level=0)
    return np.sqrt((totals.var() * totals.count()).sum()).to_numpy()


def freedom(found):
    """The whole number for which the ends are Student's."""
    t = (found.high[0] - found.estimate[0]) / found.standard_error[0]
    return np.flatnonzero(np.isclose(stats.t.ppf(0.975, np.arange(N)), t, 1e-6)).item()


@pytest.mark.parametrize("weights", [V, None], ids=["weights", "none"])
def test_the_standard_error_is_the_designs(weights):
    found = jd.interval(mean_and_total, W, weights=weights, refits=2000, **DESIGN)
    expected = linearised(np.ones(N) if weights is None else weights)
    np.testing.assert_allclose(found.standard_error, expected, 0.05)
    assert freedom(found) == 32 - 11


def test_strata_alone_and_clusters_alone():
    options = {"weights": V, "refits": 2000, "bias_rate": None}
    found = jd.interval(mean_and_total, W, strata=STRATUM, **options)
    np.testing.assert_allclose(found.standard_error, linearised(V, clusters=np.arange(N)), 0.05)
    found = jd.interval(mean_and_total, W, clusters=CLUSTER, **options)
    np.testing.assert_allclose(found.standard_error, linearised(V, np.zeros(N)), 0.07)


@hypothesis.given(st.integers(0, 2**31 - 1))
def test_every_resample_keeps_the_number_of_clusters_in_each_stratum(seed):
    firsts = np.unique(CLUSTER, return_index=True)[1]

    def drawn(_, weights):
        return np.bincount(STRATUM[firsts], weights[firsts])

    found = jd.interval(drawn, W, weights=np.ones(N), key=jax.random.key(seed), refits=9, **DESIGN)
    assert found.low.tolist() == found.high.tolist() == SIZES


@pytest.mark.parametrize(
    ("weights", "strata"),
    [(V, STRATUM), (None, STRATUM), (V, None)],
    ids=["both", "strata", "weights"],
)
def test_a_group_is_a_domain_of_the_whole_design(weights, strata):
    options = {"weights": weights, "strata": strata, "clusters": CLUSTER, "bias_rate": None}
    labels, found = jd.interval(mean_and_total, W, by=GROUP, refits=1500, **options)
    assert labels.tolist() == ["a", "b"] and len(found) == 2
    for label, one in zip(labels, found, strict=True):
        domain = (label == GROUP) * (1.0 if weights is None else weights)
        expected = linearised(domain, np.zeros(N) if strata is None else strata)
        np.testing.assert_allclose(one.standard_error, expected, 0.1)
    assert freedom(found[0]) == len(set(CLUSTER[GROUP == "a"])) - 1


def test_groups_under_replicate_weights_have_their_own_freedom():
    jackknife = (CLUSTER[:, None] != np.arange(32)) * 32 / 31
    options = {"weights": V, "replicate_weights": jackknife, "bias_rate": None}
    _, found = jd.interval(mean_and_total, W, by=GROUP, **options)
    expected = linearised(V * (GROUP == "a"), np.zeros(N))
    assert found[0].standard_error[1] == pytest.approx(expected[1])
    assert [freedom(one) for one in found] == [len(set(CLUSTER[GROUP == "a"])) - 1, 31]


def test_plain_groups_are_samples_of_their_own_and_fail_alone():
    def summary(w):
        return pd.Series({"mean": w.mean(), "max": w.max()})

    groups = np.where(np.arange(N) == 7, "alone", GROUP)
    with pytest.warns(UserWarning, match="1 of 3 groups failed.*'alone': Too few"):
        labels, found = jd.interval(summary, pd.Series(W), by=groups, clusters=CLUSTER, refits=19)
    assert found.ok.tolist() == [True, False, True] and found.low.loc["alone"].isna().all()
    own = jd.interval(summary, W[groups == "b"], clusters=CLUSTER[groups == "b"], refits=19)
    low, high = found[-1]
    assert low.equals(own.low) and high.equals(own.high) and list(found.low.index) == list(labels)
    assert found[::-1].to_frame().loc["b"].equals(own.to_frame())
    assert "3 stacked, 1 failed" in repr(found) and "alone  max" in repr(found)
    with pytest.raises(TypeError, match="not a stack"):
        len(own)


def test_labels_are_matched_across_groups():
    mostly = pd.Series((np.arange(N) % 5 > 0) == (GROUP == "a"))
    _, found = jd.interval(pd.Series.value_counts, mostly, by=GROUP, refits=19, bias_rate=None)
    assert (
        found.estimate.sort_index(axis=1).to_numpy().tolist()
        == pd.crosstab(GROUP, mostly).to_numpy().tolist()
    )
    with pytest.raises(ValueError, match="same entries in every group"):
        jd.interval(lambda x: x.value_counts(), pd.Series(GROUP), by=GROUP, refits=2)


def test_a_traced_call_gives_the_plain_answer_or_says_what_it_needs():
    def groups(w):
        return jd.interval(mean_and_total, w, weights=V, by=GROUP, simultaneous=True, **DESIGN)[1]

    def rows(w):
        return tuple(jd.interval(mean_and_total, w, strata=STRATUM, bias_rate=None))

    traced = jax.jit(lambda w: (groups(w), rows(w)))(W)
    np.testing.assert_allclose(traced[0].to_frame(), groups(W).to_frame(), 1e-4)
    np.testing.assert_allclose(traced[1], rows(W), 1e-5)
    with pytest.raises(TypeError, match="Pass weights"):
        jax.jit(lambda w: jd.interval(mean_and_total, w, **DESIGN))(W)


@pytest.mark.slow
def test_derivatives(x64):
    def high(a):
        return jd.interval(mean_and_total, W, weights=V**a, simultaneous=True, **DESIGN).high[0]

    assert_derivatives(jax.jit(high), 0.5, 1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"strata": STRATUM, "clusters": np.where(STRATUM == 3, 0, LABEL)},
            "1 of the 11.*: 3. Merge",
        ),
        ({"strata": STRATUM[1:]}, "strata has shape"),
        ({"by": [None, *GROUP[1:]]}, "by has 1 missing"),
        ({"by": CLUSTER, "weights": V, **DESIGN}, "Too few"),
        (
            {"strata": STRATUM, "weights": V, "replicate_weights": np.ones((N, 4))},
            "replaces strata",
        ),
    ],
)
def test_refusals(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jd.interval(mean_and_total, W, **options)
