import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import jdeconv as jd
from jdeconv._base.ambient import shielded
from jdeconv._base.status import Check, Result

W, ROWS = np.arange(1, 5, dtype=np.float32), PartitionSpec("rows")


@shielded
def careless(columns, scale):
    """It starts a loop from a constant, promotes ranks and types, and masks a NaN."""
    first = next(iter(columns.values()))
    total = jax.lax.fori_loop(0, 2, lambda _, total: total + scale * first, jnp.zeros(len(first)))
    return jnp.nan_to_num(jnp.log(-jnp.ones((1, 1), int)) * 0) + total


def test_strict_settings_stop_at_the_boundary_and_come_back(strict):
    np.testing.assert_allclose(careless({"w": W}, 3), [6 * W])
    np.testing.assert_allclose(jd.noise.Normal(sd=W).cdf(np.zeros((2, 1), int)), 0.5)
    with pytest.raises(FloatingPointError):
        jnp.log(-W)


def in_shards(function):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(function, mesh=mesh, in_specs=(ROWS, PartitionSpec()), out_specs=ROWS)


def test_shards_keep_their_types_and_columns_their_order():
    def shard(w, scale):
        found = careless({"z": w, "a": 0 * w}, scale)[0]
        assert jax.typeof(found).manual_axis_type.varying == {"rows"}
        return found

    slopes = jax.jit(jax.grad(lambda *given: in_shards(shard)(*given).sum(), (0, 1)))(W, 3.0)
    np.testing.assert_allclose(np.append(*slopes), [6, 6, 6, 6, 20])


def test_a_function_that_closes_over_a_shard_sees_true_types():
    def shard(w, _):
        return shielded(lambda x: x * w)(w)

    program = jax.make_jaxpr(jax.grad(lambda w: in_shards(shard)(w, 0.0).sum()))(W)
    assert "mul" in str(program) and "psum" not in str(program)


def test_a_result_keeps_its_index_under_a_mesh():
    result = Result(Check.passed()).replace(index="labels")
    with jax.set_mesh(jax.make_mesh((1,), ("rows",))):
        assert shielded(lambda result: result)(result).index == "labels"


def test_exported_functions_can_be_pickled():
    for function in (jd.kde, jd.glm, jd.berkson.density, jd.noise.from_sample):
        assert pickle.loads(pickle.dumps(function)) is function
