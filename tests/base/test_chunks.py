import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jdeconv._base.chunks import fold_chunks, map_chunks, map_points, unless_empty


@pytest.fixture(params=["cpu", "gpu"])
def device(request, monkeypatch):
    """The loops take the form that suits this device, and run on the one at hand."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)
    return request.param


def steps(function, *arguments):
    return [int(n) for n in re.findall(r"length=(\d+)", str(jax.make_jaxpr(function)(*arguments)))]


def test_only_a_cpu_gets_a_long_loop_unless_memory_needs_one(device):
    def total(values, entries=1):
        return fold_chunks(lambda x, _: jnp.outer(x, jnp.ones(entries)).sum(), values, 256)

    long = jax.ShapeDtypeStruct((2**20,), "f")
    assert steps(total, long) == [4096 if device == "cpu" else 16]
    assert steps(lambda x: total(x, 2**14), long) == [4096 if device == "cpu" else 512]


def test_every_row_is_visited_once_in_its_place(device):
    def visit(x, first):
        return x * (first + jnp.arange(3))

    def results(x):
        both = fold_chunks(lambda *chunk: (visit(*chunk).sum(), 1), x, 3)
        least = fold_chunks(lambda x, _: x[0], x, 3, jnp.minimum, jnp.float32(np.inf))
        return both[0], (both[1], least, map_chunks(visit, x, 3))

    x, places = np.linspace(2, 1, 110, dtype="f"), np.arange(110)
    (total, (count, least, each)), slopes = jax.jit(jax.value_and_grad(results, has_aux=True))(x)
    assert total == pytest.approx(x @ places) and count == 37 and least == x[108]
    np.testing.assert_allclose([each, slopes], [x * places, places], 1e-6)


def test_skipped_chunks_have_gradients_in_a_batch():
    def total(v):
        return fold_chunks(lambda v, _: unless_empty(lambda v: (v**2).sum(), v, v), v, 2)

    v = np.array([[1, 2, 0, 0, 0, 0], [3, 0, 4, 0, 0, 0]], "f")
    np.testing.assert_allclose(jax.grad(lambda v: jax.vmap(total)(v).sum())(v), 2 * v)


def test_scattered_totals_do_not_drift(optimise, device):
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
