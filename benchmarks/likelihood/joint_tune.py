"""Set the joint fit's constants, by a coordinate search on the shapes of `joint_shapes.py`.

The score is the mean log density of new true points. It prints the values for `Tuning`.
"""

import numpy as np

import jdeconv as jd
from benchmarks.likelihood.joint_shapes import SHAPES, draw
from jdeconv._likelihood.joint.density import joint_density
from jdeconv._likelihood.joint.prior import Tuning

#: Rows and error sd.
DESIGN = (500, 0.3), (500, 0.6), (500, 0.3), (500, 0.6), (300, 0.45), (2000, 0.35), (2000, 0.6)
START = Tuning(10.0, 4.0, 3.0, 2.0, 6.0, 2.0, 1.7, 1.2)
FACTORS = Tuning(1.6, 1.7, 3.0, 2.0, 2.0, 1.7, 1.15, 1.25)
#: A smaller gain is taken to be luck.
LEAST_GAIN = 0.001


def main() -> None:
    samples = [draw(shape, *point, seed) for shape in SHAPES for seed, point in enumerate(DESIGN)]

    def score(tuned: Tuning) -> float:
        fits = (
            (joint_density(w, jd.noise.MultivariateNormal(c), tuned=tuned), x)
            for w, c, x in samples
        )
        scores = np.reshape([np.mean(fit.logpdf(x)) for fit, x in fits], (len(SHAPES), -1))
        print(np.round(tuned, 2), f"{scores.mean():.4f}", scores.mean(1).round(3), flush=True)
        return float(scores.mean())

    np.set_printoptions(linewidth=200)
    tuned, best = START, score(START)
    for name, factor in FACTORS._asdict().items():
        before = tuned
        for step in factor, 1 / factor:
            while True:
                moved = tuned._replace(**{name: getattr(tuned, name) * step})
                if (found := score(moved)) < best + LEAST_GAIN:
                    break
                tuned, best = moved, found
            if tuned is not before:
                break
    print(tuned)


if __name__ == "__main__":
    main()
