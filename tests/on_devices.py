"""Checks that need a process of their own, because devices are fixed when JAX starts."""

import fcntl
import re
import socket
import struct
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jdeconv as jd
from tests.formulas import bimodal, gap

W, X, NOISE = bimodal(80_000).astype(np.float32), np.linspace(-5, 5, 41), jd.noise.Normal(sd=0.5)


def curve(w, weights=None):
    return jd.kde(w, NOISE, bandwidth=0.2, weights=weights).pdf(X)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    expected = curve(W)
    explicit = jax.make_mesh((4,), ("rows",))
    sharded = jax.device_put(W, NamedSharding(explicit, PartitionSpec("rows")))
    assert gap(curve(sharded), expected) < 1e-5
    with jax.set_mesh(explicit):
        assert gap(curve(sharded), expected) < 1e-5
        assert gap(jax.jit(curve)(sharded), expected) < 1e-5

    # Each shard has a fit of its own, and the gradient in what they share is the sum of theirs.
    def height(w, sd):
        return jd.kde(w, jd.noise.Normal(sd=sd), bandwidth=0.3).pdf(X[25:26])

    rows, batch = PartitionSpec("rows"), jax.device_put(W[:800], sharded.sharding)
    with jax.set_mesh(explicit):
        each = jax.shard_map(height, in_specs=(rows, PartitionSpec()), out_specs=rows)
        both = jax.jit(jax.value_and_grad(lambda sd, w: each(w, sd).sum()))
        low, (_, slope), high = (both(sd, batch) for sd in (0.49, 0.5, 0.51))
        assert abs(slope / ((high[0] - low[0]) / 0.02) - 1) < 0.01

    # Only summaries travel: nothing that is gathered is as long as the rows.
    summary = jd.summarize(sharded, NOISE, bounds=(-9, 9), cells=256)
    assert gap(jd.kde(summary, bandwidth=0.2).pdf(X), expected) < 1e-4
    program = (
        jax.jit(lambda w: jd.kde(w, NOISE, bandwidth=0.2, cells=256).pdf(X))
        .lower(sharded)
        .compile()
    )
    assert gap(program(sharded), expected) < 1e-5
    moved = re.findall(
        r"\[([\d,]+)\].* (?:all-\w+|collective-\w+)\(.*build_summary", program.as_text()
    )
    assert moved and all(np.prod(list(map(int, shape.split(",")))) < len(W) / 4 for shape in moved)

    groups = np.arange(2000) % 10
    with jax.set_mesh(explicit):
        _, fits = jd.by_group(jd.kde, W[:2000], NOISE, groups=groups, bandwidth=0.2)
    assert gap(jax.vmap(lambda fit: fit.pdf(X))(fits)[9], curve(W[9:2000:10])) < 1e-4


def two_processes():
    socket.sethostname("localhost")
    with socket.socket() as control:
        # SIOCSIFFLAGS with IFF_UP: a new namespace starts with its loopback down.
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))
    command = [sys.executable, "-m", "tests.on_devices"]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


def one_process(rank):
    address = "127.0.0.1:8476"
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    sharding = NamedSharding(Mesh(jax.devices(), ("rows",)), PartitionSpec("rows"))
    sharded = jax.make_array_from_process_local_data(sharding, np.split(W, 2)[rank])
    assert not sharded.is_fully_addressable
    assert gap(curve(sharded), curve(W)) < 1e-5


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    match sys.argv[1:]:
        case []:
            four_devices()
        case ["processes"]:
            two_processes()
        case [rank]:
            one_process(int(rank))
