"""The accuracy of `regression`, on the designs of `curves.py` and on wider ones.

    python -m benchmarks.likelihood.regression

The wider designs have normal errors, and either a skewed or bimodal X, or noise in Y that is skewed
or grows with X. A gain is the other method's mean error over ours, as a geometric mean.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

import jdeconv as jd
from benchmarks.curves import COVARIATES, CURVES, DESIGNS, RESPONSE_SD, Design
from benchmarks.fourier.regression import against_the_peer
from benchmarks.likelihood.density import show

#: Noise in Y, of mean 0 and overall variance 1.
RESPONSES = {
    "skewed": lambda rng, x: rng.exponential(size=len(x)) - 1,
    "uneven": lambda rng, x: rng.normal(size=len(x)) * np.exp(x / 2 - 0.25),
}


def designs() -> list[tuple[Design, str]]:
    normal = [design for design in DESIGNS if design.family == "normal"]
    shapes = itertools.product(normal, ("skewed", "bimodal"))
    return [
        *((design, "normal") for design in DESIGNS),
        *((design._replace(covariate=shape), "normal") for design, shape in shapes),
        *itertools.product((design for design in normal if design.curve != "binary"), RESPONSES),
    ]


def sample(design: Design, response: str, replicate: int) -> tuple[np.ndarray, np.ndarray]:
    if response == "normal":
        return design.sample(replicate)
    rng = np.random.default_rng([replicate, *repr((*design, response)).encode()])
    x = COVARIATES[design.covariate](rng, design.n)
    y = CURVES[design.curve](x) + RESPONSE_SD * RESPONSES[response](rng, x)
    return x + design.ratio**0.5 * rng.normal(size=design.n), y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run every k-th design only")
    print(f"Our error over reg_deconvolve's: {against_the_peer(jd.regression)}", flush=True)
    gains = {}
    for design, response in designs()[:: parser.parse_args().every]:
        samples = [sample(design, response, r) for r in range(20 if design.n <= 250 else 10)]
        theirs, ours = (
            design.error([fit(w, y, design.noise).predict(design.x) for w, y in samples]).mean()
            for fit in (jd.kernel_regression, jd.regression)
        )
        gains[(*design, response)] = theirs / ours
    table = (
        pd.Series(gains).rename_axis([*Design._fields, "response"]).to_frame("kernel_regression")
    )
    show(table, "curve", "covariate", "response", "n")
    print(table.nsmallest(6, "kernel_regression").round(2).to_string())


if __name__ == "__main__":
    main()
