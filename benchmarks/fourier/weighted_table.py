"""Remake the table of Turlach and Hazelton's talk (JSM 2008), and print it beside theirs.

An entry is the share of samples in which the weighted KDE, with its defaults, has a lower
integrated squared error than the raw deconvolution KDE with the plug-in bandwidth.
"""

import argparse
import itertools

import numpy as np

import jdeconv as jd
from benchmarks import panel

#: The talk's figures for densities 1 to 4, by var(U) / var(X) and n.
TALK = {
    (0.1, 100): (0.498, 0.890, 0.912, 0.778),
    (0.1, 250): (0.460, 0.934, 0.698, 0.758),
    (0.25, 100): (0.526, 0.862, 0.868, 0.690),
    (0.25, 250): (0.456, 0.894, 0.888, 0.694),
    (0.5, 100): (0.552, 0.826, 0.818, 0.600),
    (0.5, 250): (0.508, 0.866, 0.920, 0.636),
}
# Cells are numbered past the panel's, so that they have samples of their own.
FIRST_CELL = 5000


def errors(cell: panel.Cell, replicate: int, absolute: bool) -> tuple[float, float]:
    """The integrated squared errors of the weighted KDE and of its rival on one sample."""
    w, noise, x = panel.draw(cell, replicate), jd.noise.Normal(sd=cell.error_sd), cell.grid
    if absolute:
        rival = jd.weighted_kde(w, noise, discrepancy="absolute").pdf(x)
    else:
        rival = jd.kde(w, noise).raw_pdf(x)
    return panel.ise(cell, np.asarray(jd.weighted_kde(w, noise).pdf(x))), panel.ise(cell, rival)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=500, help="samples in each cell")
    parser.add_argument(
        "--absolute", action="store_true", help="compare with discrepancy='absolute' instead"
    )
    options = parser.parse_args()
    targets, numbers, found = panel.TARGETS[:4], itertools.count(FIRST_CELL), []
    print("| var(U) / var(X) | n |", " | ".join(target.name for target in targets), "|")
    print("|---" * 6 + "|")
    for (ratio, n), theirs in TALK.items():
        entries = []
        for target, figure in zip(targets, theirs, strict=True):
            cell = panel.Cell(next(numbers), target, "normal", ratio, n)
            found.append([errors(cell, r, options.absolute) for r in range(options.samples)])
            ours, rival = np.transpose(found[-1])
            talk = "" if options.absolute else f" ({figure:.3f})"
            entries.append(f"{np.mean(ours < rival):.3f}{talk}")
        print(f"| {ratio} | {n} |", " | ".join(entries), "|", flush=True)

    ours, rival = np.moveaxis(found, -1, 0)
    talk = "" if options.absolute else f" (the talk: {np.mean(list(TALK.values())):.3f})"
    print(f"\nShare of samples won: {np.mean(ours < rival):.3f}{talk}")
    print(f"Mean integrated squared error: {ours.mean():.5f} against {rival.mean():.5f}")
    ratios = ours.mean(1) / rival.mean(1)
    print(
        f"Ratio of mean errors in a cell: geometric mean {np.exp(np.log(ratios).mean()):.3f}, "
        f"from {ratios.min():.2f} to {ratios.max():.2f}, below 1 in {np.sum(ratios < 1)} of 24"
    )


if __name__ == "__main__":
    main()
