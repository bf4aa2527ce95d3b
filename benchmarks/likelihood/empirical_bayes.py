"""Posterior means and discoveries under a point mass, beside ashr and ebnm on the same samples.

With --develop, the same designs run on other seeds and with no peers. Constants are set there.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import jdeconv as jd
from benchmarks import effects

PEERS = ["ash", "ash_halfuniform", "ebnm_point_normal", "ebnm_point_laplace", "ebnm_npmle"]


def scored(cell: effects.Cell, replicate: int) -> dict[str, object]:
    x, w, sd = effects.draw(cell, replicate)
    noise = jd.noise.Normal(sd=sd)
    posterior = jd.density(w, noise, point_mass=0).posterior(w, noise)
    means, found = np.asarray(posterior.mean()), np.asarray(posterior.discoveries(0.1))
    return {
        "cell": cell.index,
        "replicate": replicate,
        "prior": cell.prior.name,
        "follows_sd": cell.prior.power != 0,
        "jdeconv": effects.regret(cell, w, sd, means),
        "discoveries": found.sum(),
        "false": np.sum(found & (np.sign(means) != np.sign(x))),
    }


def any_discovery(n: int, seed: int) -> bool:
    """Whether a sample of nulls alone gives one."""
    rng = np.random.default_rng([7, n, seed])
    noise = jd.noise.Normal(sd=np.exp(rng.uniform(np.log(0.5), np.log(2), n)))
    w = noise.sd * rng.normal(size=n)
    return bool(jd.density(w, noise, point_mass=0).posterior(w, noise).discoveries(0.1).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--develop", action="store_true")
    develop = parser.parse_args().develop
    peers = pd.read_csv(Path(effects.__file__).with_name("effects_peers.csv"))
    cells = effects.cells(start=1000 * develop)
    table = pd.DataFrame(scored(cell, r) for cell in cells for r in peers.replicate.unique())
    table = table.merge(peers, how="left")
    regrets = table.groupby(["follows_sd", "cell"])[["jdeconv", *PEERS]].mean()
    regrets["best package"] = regrets[PEERS].min(axis=1)
    print(regrets.groupby("follows_sd").agg(gmean).round(4).to_string())
    print(regrets.agg(gmean).round(4).to_string())
    counts = table.groupby("prior")[["discoveries", "false", "ash_discoveries", "ash_false"]].sum()
    counts.loc["all"] = counts.sum()
    print(counts.assign(share=(counts["false"] / counts.discoveries).round(3)).to_string())
    for n in (1000, 10_000):
        found = sum(any_discovery(n, seed + 1000 * develop) for seed in range(200))
        print(f"All null, n = {n}: {found} of 200 samples give a discovery.")


if __name__ == "__main__":
    main()
