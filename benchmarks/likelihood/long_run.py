"""`long_run_mean` against the NCI model, on 4,000 subjects with two recalls.

The errors are those of the quartiles and the 90th percentile, in per cent of the true ones. The
worst is the largest of their four mean absolute errors, and the others are root mean squares.
Usage: python -m benchmarks.likelihood.long_run [samples a design] [seed] [part of a name]
"""

import sys
import time

import numpy as np

import jdeconv as jd
from benchmarks.likelihood import nci
from benchmarks.likelihood.recalls import LEVELS, NCI, OTHERS, Design


def errors(design: Design, samples: int, seed: list[int]) -> tuple[np.ndarray, list[float]]:
    """Ours and the NCI model's, of shape (samples, 2, levels), and our CPU seconds."""
    rng, found, seconds = np.random.default_rng(seed), [], []
    for _ in range(samples):
        matrix, start = design.draw(rng)[0], time.process_time()
        ours = np.asarray(jd.long_run_mean(matrix).quantile(LEVELS))
        seconds.append(time.process_time() - start)
        found.append([ours, nci.percentiles(matrix, LEVELS)])
    return 100 * (np.array(found) / design.percentiles() - 1), seconds


def main(samples: str = "30", seed: str = "0", only: str = "") -> None:
    print("| Design | Worst | Error | NCI model's | Ratio | CPU seconds |\n" + "|---" * 6 + "|")
    for number, (name, design) in enumerate((NCI | OTHERS).items()):
        if only in name:
            found, seconds = errors(design, int(samples), [int(seed), number])
            worst, (ours, theirs) = (
                np.abs(found[:, 0]).mean(0).max(),
                np.mean(found**2, (0, 2)) ** 0.5,
            )
            figures = f"{worst:.1f} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f}"
            print(f"| {name} | {figures} | {np.median(seconds):.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
