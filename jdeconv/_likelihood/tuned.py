"""The constants of the likelihood fits that were set by simulation. They are free of units.

`python -m benchmarks.likelihood.tune` writes them to tuned.json. Those of "draws" are read from
`python -m benchmarks.likelihood.draws --develop`.
"""

import json
from importlib import resources
from typing import Any

import numpy as np

TUNED = json.loads(resources.files(__package__).joinpath("tuned.json").read_text())


def constants(model: str, dtype: Any) -> dict[str, np.ndarray]:
    """Those of "density" or of "curve"."""
    return {name: np.array(value, dtype) for name, value in TUNED[model].items()}
