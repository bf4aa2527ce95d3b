import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import jdeconv as jd
from tests.workflow.samples import COV, FOLDER, PAIRS

NOISE, KEY, X = jd.noise.Normal(sd=0.3), jax.random.key(0), np.linspace(-1, 3, 5)
W = np.random.default_rng(0).normal(size=200)


def stacked(fits):
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *fits))


@pytest.fixture(scope="module")
def singles():
    return [jd.density(W + shift, NOISE) for shift in range(3)]


@pytest.fixture(scope="module")
def fits(singles):
    return stacked(singles)


def test_a_stack_is_a_sequence(fits, singles):
    means = np.array([fit.mean() for fit in singles])
    assert len(fits) == 3 and [fit.mean() for fit in fits] == list(means)
    shifts = np.asarray(fits.units.offset)
    mask = np.array([True, False, True])
    for index in (
        1,
        -1,
        slice(1, None),
        slice(0),
        mask,
        jnp.array([2, 0]),
        [0, 0],
        pd.Series(mask),
    ):
        np.testing.assert_array_equal(fits[index].units.offset, shifts[index])
    assert jax.jit(lambda fits, i: fits[i].units.offset)(fits, -1) == shifts[-1]
    assert len(jd.frozen(fits)) == 3 and jd.frozen(fits)[2].mean() == means[2]
    for index in (3, -4, mask[:2], 0.5, (0, 0)):
        with pytest.raises(IndexError):
            fits[index]
    with pytest.raises(TypeError, match="labels"):
        fits["north"]


@given(arrays.basic_indices((2, 3), allow_newaxis=True))
def test_nested_stacks_are_indexed_as_arrays_are(fits, index):
    nested = fits[np.array([[0, 1, 2], [2, 2, 0]])]
    np.testing.assert_array_equal(
        nested[index].units.offset, np.asarray(nested.units.offset)[index]
    )


def test_one_fit_is_no_sequence(singles):
    for fit in (singles[0], jd.frozen(singles[0])):
        assert fit and not np.iterable(fit) and not pd.api.types.is_list_like(fit)
        assert np.array([fit, fit]).shape == (2,)
        assert pd.DataFrame({"a": [1, 2], "fit": fit}).fit[1] is fit
        for use in (len, list, lambda fit: fit[0]):
            with pytest.raises(TypeError):
                use(fit)


def test_methods_give_one_result_a_fit(fits, singles):
    np.testing.assert_allclose(fits.cdf(x=X), [fit.cdf(X) for fit in singles], atol=1e-6)
    assert fits.null_share.shape == (3,) and fits.dtype == np.float32
    nested = fits[np.array([[0, 1, 2], [2, 1, 0]])]
    np.testing.assert_allclose(nested.cdf(X)[1], fits.cdf(X)[::-1], atol=1e-6)
    slope = jax.grad(lambda x: fits.cdf(x).sum())(1.0)
    assert slope == pytest.approx(float(fits.pdf(1.0).sum()), rel=1e-4)
    with pytest.raises(ValueError, match="probability"):
        nested.quantile(2)


def test_each_fit_draws_its_own_numbers(fits):
    draws = fits.sample(KEY, 500)
    assert draws.shape == (3, 500) and abs(np.corrcoef(draws)[0, 1]) < 0.15


@pytest.mark.slow
def test_stacked_posteriors_keep_their_rows(fits, singles):
    w = pd.Series(W[:4], list("abcd"))
    found, own = fits.posterior(w, NOISE), singles[1].posterior(w, NOISE)
    assert len(found) == 3 and len(found[1]) == 4 and list(found[1].index) == list("abcd")
    np.testing.assert_allclose(found.mean()[1], own.mean(), atol=1e-5)
    np.testing.assert_allclose(found[:, 1:3].mean(), found.mean()[:, 1:3], atol=1e-5)
    with pytest.raises(ValueError, match="non-finite"):
        fits.posterior(w * np.nan, NOISE)


def test_summaries_merge_member_by_member():
    parts = [jd.summarize(W[:n], NOISE, bounds=(-5, 5), cells=256) for n in (50, 200)]
    stack = stacked(parts)
    assert list((stack + stack).rows) == [100, 400] and sum(stack).rows == 250


def test_a_failure_stays_alone_and_shows_in_the_repr(fits, singles):
    failed = singles[0].replace(check=singles[0].check.require(False, jd.Status.CONSTANT))
    mixed = stacked([singles[0], failed, singles[2]])
    assert list(np.isnan(mixed.cdf(X)).all(1)) == [False, True, False]
    lines = repr(mixed).splitlines()
    assert lines[0] == "LikelihoodDensity(3 stacked, 1 failed)"
    assert lines[1].startswith("  [0] n=200") and lines[2] == "  [1] CONSTANT"
    assert len(repr(fits[np.zeros((20, 3), int)]).splitlines()) == 7


@pytest.mark.slow
def test_a_joint_posterior_makes_a_table_like_w():
    w = pd.DataFrame(PAIRS[:3], list("uvw"), ["height", "mass"])
    found = jd.load(FOLDER / "joint_density.npz").posterior(w, COV)
    expected = pd.DataFrame(np.asarray(found.std()), w.index, w.columns)
    pd.testing.assert_frame_equal(found.to_frame()["std"], expected)


def test_bad_arguments_raise_as_for_one_fit(fits):
    with pytest.raises(ValueError, match="1 missing"):
        fits.log_likelihood([0, np.nan], NOISE)
