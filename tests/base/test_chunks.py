import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jdeconv._base.chunks import fold_chunks, map_points


def test_scattered_totals_do_not_drift(optimise):
    def visit(values, _):
        return jnp.zeros(4).at[values.astype(int)].add(values)

    optimise()
    totals = jax.jit(lambda values: fold_chunks(visit, values, 4096))(np.full(2**22, 0.1, "f"))
    assert totals[0] == pytest.approx(0.1 * 2**22, rel=1e-4)


def test_a_fold_has_second_derivatives_beside_whole_numbers():
    def total(a):
        sums = fold_chunks(lambda x, _: ((x**3).sum(), (x > 0).sum()), a * np.ones(10), 4)
        return sums[0] / sums[1]

    assert jax.hessian(total)(2.0) == pytest.approx(12)


def test_padding_spoils_no_point_and_no_gradient():
    x = np.arange(1.0, 11)
    value, slope = jax.value_and_grad(lambda a: map_points(lambda x: a / x, x, 4).sum())(2.0)
    assert value == pytest.approx(2 * np.sum(1 / x)) and slope == pytest.approx(np.sum(1 / x))
