"""Posteriors under a fitted density, and fits inside larger models."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jdeconv as jd
from benchmarks.likelihood.density import effects
from tests.formulas import assert_derivatives, bimodal

W, NOISE = bimodal(1000), jd.noise.Normal(sd=0.5)
ROWS, SDS = np.array([-1.0, 0.3, 2.5, 0.2, 7.0]), np.array([0.003, 0.3, 1.0, 20.0, 3.0])
ERRORS = {
    jd.noise.Normal: stats.norm(),
    jd.noise.Laplace: stats.laplace(0, 0.5**0.5),
    jd.noise.Uniform: stats.uniform(-(3**0.5), 12**0.5),
}


@pytest.fixture(scope="module")
def fit():
    return jd.density(W, NOISE)


@pytest.mark.parametrize("law", ERRORS)
def test_agrees_with_a_dense_sum(fit, law):
    posterior = fit.posterior(ROWS, law(sd=SDS))
    reach = np.minimum(14 * SDS, 20)
    x = ROWS + reach * np.linspace(-1, 1, 200_000)[:, None]
    joint = np.asarray(fit.pdf(x), float) * ERRORS[law].pdf((ROWS - x) / SDS) / SDS
    total = joint.sum(0)
    mean = np.sum(joint * x, 0) / total
    np.testing.assert_allclose(posterior.log_likelihood(), np.log(total * reach / 1e5), atol=3e-4)
    np.testing.assert_allclose(posterior.mean(), mean, atol=2e-4)
    np.testing.assert_allclose(posterior.var(), np.sum(joint * (x - mean) ** 2, 0) / total, 1e-3)
    if law is jd.noise.Normal:
        below = np.sum(joint * (x < mean), 0) / total
        np.testing.assert_allclose(posterior.cdf(mean), below, atol=3e-4)
        np.testing.assert_allclose(posterior.quantile(below), mean, atol=1e-3)


def test_exact_rows_keep_their_value_and_vague_ones_get_the_prior(fit):
    noise = jd.noise.Normal(sd=[0, 0, np.inf, 0.5])
    posterior = fit.posterior([0.7, 40.0, np.nan, 1e4], noise)
    np.testing.assert_allclose(posterior.mean(), [0.7, 40, fit.mean(), 1e4], rtol=1e-5)
    np.testing.assert_allclose(posterior.var(), [0, 0, fit.var(), 0.25], rtol=1e-3)
    np.testing.assert_allclose(posterior.cdf(1.0), [1, 0, fit.cdf(1.0), 0], atol=1e-5)
    np.testing.assert_allclose(posterior.log_likelihood()[::2], [fit.logpdf(0.7), 0], atol=1e-4)


def test_arguments_broadcast_against_rows(fit):
    posterior = fit.posterior(ROWS, jd.noise.Normal(sd=SDS))
    both = posterior.quantile([[0.05], [0.95]])
    np.testing.assert_allclose(both, [posterior.quantile(p) for p in (0.05, 0.95)], atol=1e-5)
    # With 1,000 rows, the fit's own uncertainty adds little.
    assert np.all(np.abs(np.array(posterior.interval(0.9)) - both) < 0.1 * (both[1] - both[0]))
    assert fit.log_likelihood(0.3, jd.noise.Normal(sd=[0.3])).shape == ()
    with pytest.raises(ValueError, match="each of the 5 rows"):
        posterior.cdf([0, 1])
    with pytest.raises(ValueError, match="level must be a probability"):
        posterior.interval(95)
    with pytest.raises(ValueError, match="1 missing"):
        fit.posterior([0, np.nan], jd.noise.Normal(sd=[1, 1]))


@pytest.mark.parametrize("slab", ["N(0, 1)", "N(0, 4²)"])
def test_sparse_effects_come_near_the_bayes_rule(slab):
    x, w, sd, bayes = effects(slab, 0.1, seed=0)
    noise = jd.noise.Normal(sd=sd)
    means = jd.density(w, noise).posterior(w, noise).mean()
    assert np.mean((means - x) ** 2) < 1.05 * np.mean((bayes - x) ** 2)


def test_derivatives_in_rows_and_error_size(fit, x64):
    double = jax.tree.map(lambda a: a.astype(float) if a.dtype.kind == "f" else a, fit)

    def statistic(t):
        posterior = double.posterior(ROWS + t, jd.noise.Normal(sd=SDS * jnp.exp(t)))
        return jnp.sum(posterior.log_likelihood() + posterior.mean())

    assert_derivatives(statistic, 0.0, rtol=1e-3)


@pytest.mark.slow
def test_a_model_trains_through_a_frozen_fit(fit):
    class Instrument(eqx.Module):
        """Readings are (X + U + 1) / 2, with an unknown calibration and error size."""

        calibration: eqx.nn.Linear
        log_sd: jax.Array
        population: object

        def __call__(self, readings):
            w, noise = jax.vmap(self.calibration)(readings), jd.noise.Normal(jnp.exp(self.log_sd))
            jacobian = jnp.log(self.calibration.weight[0, 0])
            return -self.population.log_likelihood(w, noise).mean() - jacobian

    line = eqx.nn.Linear("scalar", "scalar", key=jax.random.key(0))
    line = eqx.tree_at(lambda m: (m.weight, m.bias), line, (jnp.full((1, 1), 1.5), jnp.zeros(1)))
    model, optimizer = Instrument(line, jnp.zeros(()), jd.frozen(fit)), optax.adamw(0.05)
    readings, state = (bimodal(256, seed=3, sd=0.7) + 1) / 2, optimizer.init(model)

    @jax.jit
    def step(model, state):
        updates, state = optimizer.update(jax.grad(lambda m: m(readings))(model), state, model)
        return optax.apply_updates(model, updates), state

    for _ in range(80):
        model, state = step(model, state)
    weight, bias, log_sd = (leaf.item() for leaf in jax.tree.leaves(model)[:3])
    np.testing.assert_allclose([weight, bias, np.exp(log_sd)], [2, -1, 0.7], atol=0.2)
    assert model.population.mean() == fit.mean()


@pytest.mark.parametrize("estimator", [jd.density, jd.kde])
def test_nuts_samples_a_posterior_under_a_fit(estimator):
    import numpyro
    from numpyro import distributions, infer

    prior = estimator(W, NOISE)

    def model():
        x = numpyro.sample("x", jd.to_numpyro(prior))
        numpyro.sample("w", distributions.Normal(x, 0.5), obs=1.0)

    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    x = np.linspace(-3, 5, 801)
    joint = prior.pdf(x) * stats.norm.pdf(x, 1, 0.5)
    assert abs(mcmc.get_samples()["x"].mean() - joint @ x / joint.sum()) < 0.06


def test_numpyro_sees_the_support(fit):
    assert jd.to_numpyro(jd.frozen(fit)).support.check(-1e6)
    bounded = jd.to_numpyro(jd.density(np.abs(W), NOISE, support=(0, None)))
    assert bounded.support.lower_bound == 0
    assert bounded.expand((4,)).sample(jax.random.key(0), (3,)).shape == (3, 4)
    with pytest.raises(TypeError, match="must be a density"):
        jd.to_numpyro(NOISE)
