"""The bandwidth criteria of `kde`, built from data for users to plot and tune."""

from typing import Any

import jax

from jdeconv._base.compilation import compiled
from jdeconv._base.status import Status
from jdeconv._fourier.bandwidths import SELECTORS, DensityCriterion
from jdeconv._fourier.smoothing import Selector
from jdeconv._laws.kernels import BandLimited, Kernel, Sinc, checked_kernel
from jdeconv._laws.noise import Noise
from jdeconv._summary.plan import data_of, fit
from jdeconv._summary.summary import Summary


def _builder(name: str, default: Kernel) -> Any:
    def build(
        w: Any,
        noise: Noise | None = None,
        *,
        kernel: Kernel = default,
        weights: Any = None,
        cells: int | None = None,
    ) -> DensityCriterion:
        kernel, data = checked_kernel(kernel), data_of(w, noise, weights)
        # Users plot well below the minimiser, so the grid is finer than a fit's.
        return fit(_criterion, data, kernel, Selector(name), cells=cells, kernel=kernel, detail=4)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"{SELECTORS[name].__doc__}\n\n    The arguments are those of `jd.kde`.\n    "
    return build


@compiled()
def _criterion(summary: Summary, kernel: Kernel, selector: Selector) -> DensityCriterion:
    criterion = SELECTORS[selector.name].of(summary, kernel)
    # Ask for a finer grid now if `tune` would need one, while the rows are still at hand.
    _, search = criterion.chosen(jax.lax.stop_gradient(summary), kernel)
    coarse = search.status == Status.GRID_TOO_COARSE
    return criterion.replace(check=criterion.check.then(search.only_if(coarse)))


cv = _builder("cv", BandLimited())
plugin = _builder("plugin", BandLimited())
bootstrap = _builder("bootstrap", BandLimited())
normal_reference = _builder("normal_reference", BandLimited())
penalized = _builder("penalized", Sinc())
