"""Set the constants in jdeconv/_likelihood/tuned.json, on the training families of `problems`.

    python -m benchmarks.likelihood.tune density|curve [--steps 300] [--rate 0.05] [--first 0]
    python -m benchmarks.likelihood.tune density|curve --ablate

Each step draws new designs, and Adam follows the derivative of the logarithm of their mean error,
through the whole fit. It starts from the constants that are there. An entry of 0 stays so, which
keeps the priors symmetric, and so does a log sd of −4.6, which holds a parameter at its mean.
With --ablate, each constant is set to 0 in turn, to show whether it makes a difference.
`unseen` reports on the other families.
"""

import argparse
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.likelihood import problems
from jdeconv._likelihood import average, regression, study, tuned
from jdeconv._likelihood.mesh import COARSE
from jdeconv._likelihood.support import Support
from jdeconv._rows.rows import observed_rows

_HELD = np.float32([0, -4.6])
DESIGNS_A_STEP, SAMPLES, REAL_SHARE = 4, 3, 0.3


def _itself(found: Any, _: Any) -> Any:
    return found


def studied(w: Any, noise: Any, y: Any = None) -> tuple[Any, Any]:
    rows = observed_rows(w, noise, None, y)
    return study.fit(_itself, rows, Support.of(None, rows.dtype, None), None, COARSE), rows


@jax.jit
@jax.value_and_grad
def density_error(constants: Any, parts: Any, x: Any, truth: Any) -> Any:
    """The squared error, with a share of Hellinger's distance, which minds the tails."""
    log_pdf = average.from_evidence(*parts, constants).logpdf(x)
    squared = jnp.mean((jnp.exp(log_pdf) - truth) ** 2)
    return squared**0.6 * jnp.mean((jnp.exp(log_pdf / 2) - jnp.sqrt(truth)) ** 2) ** 0.4


@jax.jit
@jax.value_and_grad
def curve_error(constants: Any, parts: Any, x: Any, truth: Any) -> Any:
    return jnp.mean((regression.from_responses(*parts, constants).predict(x) - truth) ** 2)


def density_errors(constants: Any, rng: np.random.Generator, seed: int) -> list[Any]:
    families = problems.real_columns(True) if rng.random() < REAL_SHARE else problems.TRAINING
    samples, noise, truth = problems.density_design(rng.choice(list(families)), seed, SAMPLES)
    found = (studied(w, noise)[0] for w in samples)
    return [
        density_error(constants, (s.check, s.mesh, s.evidence, s.support), *truth) for s in found
    ]


def curve_errors(constants: Any, rng: np.random.Generator, seed: int) -> list[Any]:
    family, errors = rng.choice(list(problems.TRAINING_CURVES)), []
    samples, noise, at, truth, _ = problems.curve_design(family, seed, SAMPLES)
    for w, y in samples:
        s, rows = studied(w, noise, y)
        parts = average.fitted(s), s.mesh, s.evidence, regression.tabulated(s, rows), rows.y_offset
        errors.append(curve_error(constants, parts, at, truth))
    return errors


def slope_of(errors: list[Any], like: Any) -> Any:
    """The derivative of the log of the mean error, of length 3 at most. Failed fits give none."""
    total, slope = jax.tree.map(lambda *parts: np.sum(parts, 0), *errors)
    length = np.sqrt(sum(np.sum(np.square(part, dtype=float)) for part in slope.values()))
    if not np.isfinite(total + length):
        return jax.tree.map(np.zeros_like, like)
    return {
        name: np.float32(part / max(total, length / 3)) * np.isin(like[name], _HELD, invert=True)
        for name, part in slope.items()
    }


def save(model: str, constants: Any) -> None:
    file = Path(str(resources.files(tuned.__package__) / "tuned.json"))
    rounded = {name: np.round(np.asarray(x, float), 3).tolist() for name, x in constants.items()}
    text = json.dumps(json.loads(file.read_text()) | {model: rounded}, indent=1)
    file.write_text(
        re.sub(r"\[[^\[\]]*\]", lambda row: json.dumps(json.loads(row[0])), text) + "\n"
    )


def ablate(errors: Any, constants: Any, designs: int) -> None:
    """Print the error with each constant at 0, over that with it as it is."""

    def log_errors(constants: Any) -> np.ndarray:
        found = (errors(constants, np.random.default_rng(k), 10**6 + k) for k in range(designs))
        return np.log([np.mean([value for value, _ in samples]) for samples in found])

    before = log_errors(constants)
    for name, value in constants.items():
        changes = log_errors(constants | {name: 0 * value}) - before
        print(f"{name}: {np.exp(np.nanmean(changes)):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["density", "curve"])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first step")
    parser.add_argument("--ablate", type=int, nargs="?", const=100, help="on so many designs")
    options = parser.parse_args()
    errors = density_errors if options.model == "density" else curve_errors
    constants = tuned.constants(options.model, np.float32)
    if options.ablate:
        return ablate(errors, constants, options.ablate)
    optimizer = optax.adam(optax.cosine_decay_schedule(options.rate, options.steps, 0.1), b2=0.99)
    state, update = optimizer.init(constants), jax.jit(optimizer.update)
    for step in range(options.first, options.first + options.steps):
        rng, seeds = np.random.default_rng(step), DESIGNS_A_STEP * step + np.arange(DESIGNS_A_STEP)
        slopes = [slope_of(errors(constants, rng, seed), constants) for seed in seeds]
        moves, state = update(jax.tree.map(lambda *parts: np.mean(parts, 0), *slopes), state)
        if options.model == "density":
            # The spike and slab is for point masses, which have no squared error to follow.
            for name in ("pair_means", "pair_log_sds", "log_priors", "log_priors_slope"):
                moves[name] = moves[name].at[-1].set(0)
        constants = jax.device_get(optax.apply_updates(constants, moves))
        if step % 25 == 24:
            save(options.model, constants)
            print(f"step {step + 1}", flush=True)


if __name__ == "__main__":
    main()
