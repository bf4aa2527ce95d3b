import re
from pathlib import Path

import jdeconv

LAYERS = ["_base", "_laws", "_rows", "_summary", "_optim", "_fits", "_fourier", "_workflow"]
RANKS = {layer: rank for rank, layer in enumerate(LAYERS)} | {"_likelihood": 6}


def test_imports_run_one_way_and_neither_engine_imports_the_other():
    for layer, rank in RANKS.items():
        for file in (Path(jdeconv.__file__).parent / layer).rglob("*.py"):
            used = set(re.findall(r"^from jdeconv\.(\w+)", file.read_text(), re.MULTILINE))
            assert all(RANKS[other] < rank for other in used - {layer}), file
