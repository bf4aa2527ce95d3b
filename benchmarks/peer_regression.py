"""Record the errors of deconvolve's `reg_deconvolve`, with its defaults, in peer_regression.csv.

    python -m benchmarks.peer_regression REPLICATES FOLDER

It needs R with the package installed, and about 40 seconds a fit. FOLDER keeps each sample and its
fitted curve, so that a second run goes on where the first stopped.
"""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.curves import PEER_DESIGNS, Design

RESULTS = Path(__file__).with_suffix(".csv")
# The package starts one worker process, which connects to localhost.
_SCRIPT = """
args <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(args[1])
x <- seq(as.numeric(args[4]), as.numeric(args[5]), length.out = as.numeric(args[6]))
parallel:::setDefaultClusterOptions(master = "localhost")
fit <- deconvolve::reg_deconvolve(rows$y, rows$w, xx = x, errortype = "normal",
                                  sd_U = as.numeric(args[3]), n_cores = 1, seed = 1)
write.csv(data.frame(x = x, fit = fit$pdf), args[2], row.names = FALSE)
"""


def peer_curve(design: Design, replicate: int, folder: Path) -> np.ndarray:
    """The package's fit at `design.x`."""
    stem = folder / f"{design.curve}_{design.ratio}_{replicate}"
    rows, curve, x = f"{stem}_sample.csv", f"{stem}_curve.csv", design.x
    if not Path(curve).exists():
        sample = np.column_stack(design.sample(replicate))
        np.savetxt(rows, sample, delimiter=",", header="w,y", comments="")
        arguments = map(str, (rows, curve, design.ratio**0.5, x[0], x[-1], len(x)))
        subprocess.run(["Rscript", "-e", _SCRIPT, *arguments], check=True)
    return np.loadtxt(curve, delimiter=",", skiprows=1)[:, 1]


def main(replicates: int, folder: Path) -> None:
    """Fit each sample, and write the results as they come."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["curve,ratio,replicate,error\n"]
    for replicate, design in itertools.product(range(replicates), PEER_DESIGNS):
        error = design.error(peer_curve(design, replicate, folder))
        lines.append(f"{design.curve},{design.ratio},{replicate},{error:.6g}\n")
        RESULTS.write_text("".join(lines))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
