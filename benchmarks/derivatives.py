"""Compare estimators' gradients with finite differences, in float64.

    python -m benchmarks.derivatives [estimator ...]

Each line moves one input: all of w in a random direction, the error's sd, or all of the weights.
"""

import sys
from typing import Any

import jax
import numpy as np

import jdeconv as jd
from benchmarks.estimators import MODELS, fitted, values

ROWS, STEP = 240, 1e-4


def compare(name: str) -> None:
    rng = np.random.default_rng(0)
    x, z = rng.gamma(3, 0.6, ROWS), rng.normal(size=ROWS)
    (w, again), y = rng.normal(x, 0.4, (2, ROWS)), rng.normal(x / 2, 0.5)

    @jax.jit
    def both(*inputs: Any) -> Any:
        def value(w: Any, sd: Any, weights: Any) -> Any:
            fit = fitted(name, w, y, jd.noise.Normal(sd=sd), again, z, weights=weights)
            return values(fit, 1.5).sum()

        return jax.value_and_grad(value, (0, 1, 2))(*inputs)

    inputs = {"w": w, "sd": np.float64(0.4), "weights": rng.uniform(0.5, 1.5, ROWS)}
    for key, gradient in zip(inputs, both(*inputs.values())[1], strict=True):
        move = rng.normal(size=gradient.shape)
        high, low = (
            both(*(inputs | {key: inputs[key] + h * move}).values()) for h in (STEP, -STEP)
        )
        found, expected = np.sum(gradient * move), (high[0] - low[0]) / (2 * STEP)
        print(f"| `{name}` | {key} | {found:.6g} | {expected:.6g} |", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("| Estimator | Input | Gradient | Differences |\n" + "|---" * 4 + "|")
    for name in sys.argv[1:] or MODELS:
        compare(name)
