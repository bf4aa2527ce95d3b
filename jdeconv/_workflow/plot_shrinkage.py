"""The picture of many posteriors."""

from typing import Any

import numpy as np

from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._workflow.plot_looks import Look

_MOST_POINTS, _MOST_BARS = 5000, 200


def shrinkage(ax: Any, posterior: Posterior, level: float, look: Look) -> None:
    """Each row's posterior mean against the estimate that it gives alone, such as w or a share."""
    rows = posterior if posterior.shape else posterior[None]
    rows = rows[:: -(-len(rows) // _MOST_POINTS)]
    alone, means = np.asarray(rows.unshrunk()), np.asarray(rows.mean())
    some, first = slice(None, None, -(-len(rows) // _MOST_BARS)), not ax.collections
    ends, label = rows[some].interval(level), f"{100 * level:g}% interval" * first
    ax.vlines(alone[some], *ends, color="0.8", linewidth=1, label=label)
    if first:
        middle = (np.median(means),) * 2
        ax.axline(middle, slope=1, color="0.5", linestyle=":", label="no shrinkage")
    style = {"s": 8, "zorder": 3, "label": look.name("posterior mean")}
    if look.label is None and look.color is None:
        dots = ax.scatter(alone, means, c=np.asarray(rows.std()), **style)
        ax.figure.colorbar(dots, ax=ax, label="posterior sd")
    else:
        ax.scatter(alone, means, color=look.color, **style)
    ax.set(xlabel="estimate from the row alone", ylabel="x")
