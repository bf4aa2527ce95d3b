import jax
import numpy as np
import pytest

from jdeconv._base.linalg import inverse, newton_step, orthonormal, whitening
from tests.formulas import assert_derivatives

A, B, C = np.random.default_rng(0).normal(size=(3, 60, 40))


def test_against_numpy(x64):
    square, (q, frame) = A.T @ A, orthonormal(A)
    np.testing.assert_allclose(
        np.linalg.inv(whitening(square)), np.linalg.cholesky(square), 0, 1e-9
    )
    np.testing.assert_allclose(frame @ frame.T, np.linalg.inv(square), atol=1e-12)
    np.testing.assert_allclose(A @ frame, q, atol=1e-12)
    np.testing.assert_allclose(square @ newton_step(square, B[0]), -B[0], atol=1e-9)
    assert np.isnan(newton_step(-square, B[0])).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: whitening(a.T @ a),
        lambda a: inverse(a[:4]),
        lambda a: orthonormal(a)[1],
        lambda a: orthonormal(a)[0][:4],
    ],
)
def test_derivatives_inside_scan(x64, function):
    def step(t, _):
        return 0.1 * (function(A[:9, :4] + t * B[:9, :4]) * C[:4, :4]).sum(), None

    def value(t):
        return jax.lax.scan(step, t, length=2)[0]

    assert_derivatives(value, 0.1)
    assert jax.grad(jax.grad(value))(0.1) == pytest.approx(float(jax.hessian(value)(0.1)))


def test_the_third_derivative_of_a_whitening(x64):
    def value(t):
        a = A[:9, :4] + t * B[:9, :4]
        return (whitening(a.T @ a) * C[:4, :4]).sum()

    assert_derivatives(jax.grad(value), 0.1)


def test_no_lapack_call_is_batched():
    program = jax.jit(jax.vmap(lambda a: (whitening(a.T @ a), orthonormal(a))))
    text = program.lower(np.stack([A, B, C])).as_text()
    calls = [line for line in text.splitlines() if "@lapack" in line]
    assert calls and not any("tensor<3x" in call for call in calls)
