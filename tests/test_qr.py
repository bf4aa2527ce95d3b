import jax
import numpy as np

from jdeconv._base.qr import qr
from tests.formulas import assert_derivatives


def test_derivatives_inside_scan(x64):
    a, b, c = np.random.default_rng(0).normal(size=(3, 9, 4))

    def step(t, _):
        q, r = qr(a + t * b)
        return 0.1 * ((q * c).sum() + (r * c[:4]).sum()), None

    assert_derivatives(lambda t: jax.lax.scan(step, t, length=2)[0], 0.1)
