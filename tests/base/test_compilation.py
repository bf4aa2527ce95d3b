"""Steps that are compiled at the same time."""

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.compilation import compiled, may_need, overlapped


def test_each_step_is_compiled_once_and_a_rare_one_only_when_needed(compilations):
    @compiled("power")
    def raised(x, power):
        return x**power, x[0] < 0

    @compiled()
    def total(x):
        return jnp.sum(x)

    @compiled()
    def rare(x):
        return -x

    @overlapped("power")
    def steps(x, power):
        x, negative = raised(x, power)
        return total(rare(x) if may_need(negative) else x)

    with compilations() as seen:
        assert [float(steps(np.float32([1, 2]), 2)) for _ in range(2)] == [5, 5]
    assert sorted(seen) == ["jit(raised)", "jit(steps)", "jit(total)"]
    with compilations() as seen, jax.enable_x64():
        steps(np.float32([1, 2]), 2)
    assert len(seen) == 3
    assert steps(np.float32([-1, 2]), 2) == -5
