"""The picture of many posteriors."""

from typing import Any

import numpy as np

from jdeconv._likelihood.posteriors.posterior import Posterior

_MOST_POINTS, _MOST_BARS = 5000, 200


def shrinkage(ax: Any, posterior: Posterior) -> None:
    """Each row's posterior mean against the estimate that it gives alone, such as w or a share."""
    rows = posterior if posterior.shape else posterior[None]
    rows = rows[:: -(-len(rows) // _MOST_POINTS)]
    alone, means = np.asarray(rows.unshrunk()), np.asarray(rows.mean())
    if len(rows) <= _MOST_BARS:
        ax.vlines(alone, *rows.interval(0.9), color="0.8", linewidth=1, label="90% interval")
    ax.axline((np.median(means),) * 2, slope=1, color="0.5", linestyle=":", label="no shrinkage")
    dots = ax.scatter(alone, means, c=np.asarray(rows.std()), s=8, zorder=3, label="posterior mean")
    ax.figure.colorbar(dots, ax=ax, label="posterior sd")
    ax.set(xlabel="estimate from the row alone", ylabel="x")
