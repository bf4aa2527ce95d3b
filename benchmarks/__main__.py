"""Time every feature, beside the R packages where they are installed, as a Markdown table."""

import argparse
import functools
import importlib
from pathlib import Path

import jax

from benchmarks.harness import data, peer_seconds, seconds, shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the jobs whose title holds this")
    parser.add_argument("--no-peers", action="store_true", help="do not run R")
    parser.add_argument("--jobs", choices=["compared", "others"], help="those with a peer, or not")
    options = parser.parse_args()
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Job | n | First call | Warm, per fit | Peer | Its time | Ratio | Target |")
    print("|---" * 8 + "|")
    for file in sorted(Path(__file__).parent.glob("*/jobs_*.py")):
        for job in importlib.import_module(f"benchmarks.{file.parent.name}.{file.stem}").JOBS:
            kind = "compared" if job.peer else "others"
            if options.only not in job.title or options.jobs not in (None, kind):
                continue
            first, warm = seconds(functools.partial(job.call, data(job.n * job.fits)))
            warm /= job.fits
            run_peer = job.peer and not options.no_peers
            peer = peer_seconds(job.peer, job.peer_n or job.n) if run_peer else None
            name = (job.peer or "-") + (f", n = {job.peer_n:,}" if job.peer_n else "")
            ratio = f"{peer / warm:,.{1 if peer < 100 * warm else 0}f}" if peer else "-"
            target = f"{job.target:,}" if job.target else "-"
            cells = job.title, f"{job.n:,}", shown(first), shown(warm), name, shown(peer)
            print("|", " | ".join((*cells, ratio, target)), "|", flush=True)


main()
