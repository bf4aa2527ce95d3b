"""What a GPU needs, checked without one."""

import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

import jdeconv as jd
from benchmarks import gpu
from benchmarks.estimators import fitted, values
from tests.formulas import bimodal

W = bimodal(200).astype(np.float32)
VALUES = {
    "kde": lambda w, noise: jd.kde(w, noise).quantile(0.3),
    "minimum_contrast": lambda w, noise: jd.minimum_contrast(w, noise, k0=9).raw_pdf(0.0),
    "weighted_kde": lambda w, noise: jd.weighted_kde(w, noise).pdf(0.0),
    "density": lambda w, noise: jd.density(w, noise).posterior(w, noise).mean().sum(),
    "regression": lambda w, noise: jd.regression(w, w**2, noise).predict(0.0),
    "kernel_regression": lambda w, noise: jd.kernel_regression(w, w**2, noise).predict(0.0),
    "contrast_regression": lambda w, n: jd.minimum_contrast_regression(w, w**2, n).predict(0.0),
    "berkson.density": lambda w, noise: jd.berkson.density(w, noise).pdf(0.0),
    "berkson.regression": lambda w, noise: jd.berkson.regression(w, w**2, noise).predict(0.0),
    "replicates": lambda w, _: jd.noise.from_replicates(w.reshape(-1, 2))[1].cf(1.0).sum(),
    "interval": lambda w, n: jd.interval(lambda w: (n.sd * w).mean(), w, clusters=W > 0).high,
}
# Their gradients take long to trace, and are made of the same rules as those of the others.
FORWARD = ("covariates", "cox", "glm_of_long_run")


def model(name, w, noise):
    return values(fitted(name, w, W**2, noise, W[::-1], np.cos(W)), 0.0).sum()


VALUES |= {name: functools.partial(model, name) for name in ("glm_of_several", *FORWARD)}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.slow
def test_it_lowers_for_cuda_in_full_precision_with_no_callback(name, strict):
    """It does so inside `shard_map`, with that function's checks on."""
    split, mesh = PartitionSpec("samples"), AbstractMesh((2,), ("samples",), (AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=(split, PartitionSpec()), out_specs=split)
    def each(w, sd):
        return VALUES[name](w, jd.noise.Normal(sd=sd))[None]

    program = each if name in FORWARD else jax.value_and_grad(lambda *x: each(*x).sum(), (0, 1))
    text = jax.jit(program).trace(np.tile(W, 2), 0.5).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert "scatter" in text and all(product.count("HIGHEST") == 2 for product in products)
    assert not re.search(r"custom_call @\w*callback", text)


@pytest.mark.slow
def test_the_benchmark_runs_and_its_calls_copy_no_column_to_the_host(monkeypatch, capsys):
    """On a CPU a copy is no transfer, so `jax.transfer_guard` sees none, and they are counted."""
    sizes, difference = [], gpu.difference

    def counted(read):
        def call(array, *rest, **options):
            sizes.extend([array.size] if isinstance(array, jax.Array) else [])
            return read(array, *rest, **options)

        return call

    def watched(job, size):
        with monkeypatch.context() as patch:
            columns, kind = gpu.placed(job, size), type(jax.device_put(0))
            patch.setattr(kind, "_value", property(counted(kind._value.fget)))
            for name in ("asarray", "array"):
                patch.setattr(np, name, counted(getattr(np, name)))
            job.call(*columns)
        return difference(job, size)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(gpu, "difference", watched)
    assert gpu.main(["--small"]) == 0 and 0 < max(sizes) <= 32
    assert re.findall(r"^\| ([a-z]+) .*s \|$", capsys.readouterr().out, re.M) == list(gpu.JOBS)
