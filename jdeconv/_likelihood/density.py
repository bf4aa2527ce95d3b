"""The likelihood estimator of a density. `average.py` has the fit itself."""

from typing import Any

from jdeconv._base.compilation import may_need
from jdeconv._base.containers import points, scalar
from jdeconv._base.status import Result
from jdeconv._fits.density import Points
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.average import fitted, from_evidence
from jdeconv._likelihood.dependence.estimate import (
    after_covariates,
    after_size,
    of_population,
    screened,
    with_conditional,
)
from jdeconv._likelihood.dependence.plugged_in import by_formula
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.joint.density import joint_density
from jdeconv._likelihood.study import Study, fit
from jdeconv._likelihood.support import Support
from jdeconv._rows.rows import Rows, observed_rows
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.plan import data_of


def density(
    w: Any,
    noise: Observation | None = None,
    *,
    support: tuple[Any, Any] | None = None,
    point_mass: Any = None,
    covariates: Any = None,
    independent: bool = False,
    weights: Any = None,
    counts: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
    components: int | None = None,
) -> Any:
    """Estimate the density of X from W = X + U, as accurately as this package can.

    The smoothing is chosen from the data, and varies with x. The fit also gives each row's
    `posterior` and `log_likelihood`. Without covariates, a few passes over the rows are the only
    cost that grows with their number.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        support: Bounds (low, high) on X, which W may exceed. Either may be None or infinite.
        point_mass: A value that a share of X takes exactly, such as 0 for effects that are null.
        covariates: A table of exact covariates, which may be categorical. The location, scale and
            null share of X move with them as far as the data support it.
        independent: Whether to assume that X has nothing to do with a row's sd, exposure or trials.
            By default the logarithm of that is one more covariate.
        weights: Sampling weights. A row of weight 0 is absent.
        counts: How many times each row occurred, for a table of values and their frequencies.
        cells: The size of the first histogram, to raise after `GRID_TOO_COARSE` under `jit`.
        mesh: 128 or 512 nodes for X. A plain call takes 512 where 128 would fail.
        components: For w of shape (n, d) with `MultivariateNormal` errors, the fit is a joint
            density, a normal mixture. This fixes its size, which is otherwise chosen from the data.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.exponential(size=5000) + rng.normal(scale=0.5, size=5000)
    >>> fit = jd.density(w, jd.noise.Normal(sd=0.5), support=(0, None))
    >>> print(f"{fit.cdf(0.0):.1f} {fit.quantile(0.5):.1f}")
    0.0 0.7
    """
    if isinstance(noise, MultivariateNormal) or components is not None:
        others = {"support": support, "point_mass": point_mass, "covariates": covariates}
        others |= {"cells": cells, "mesh": mesh}
        return joint_density(w, noise, weights, counts, components, None, **others)
    if isinstance(w, RunningSummary):
        if covariates is not None:
            raise TypeError("A summary has no rows for covariates. Pass w and noise themselves.")
        data = data_of(w, noise, counts if weights is None else weights)
    else:
        data = observed_rows(w, noise, weights, counts=counts, covariates=covariates)
    unit = getattr(data, "check", data).unit
    bounds, point = Support.of(support, data.dtype, unit), None
    if point_mass is not None:
        point = points(scalar(point_mass, "point_mass", float, unit), data.dtype)
    return fit(_density, data, bounds, cells, mesh, point, sized=not independent)


def _density(study: Study, rows: Rows, point: Points | None) -> LikelihoodDensity:
    sizes = study.evidence.sizes
    if point is None and sizes is None and not rows.covariates:
        return fitted(study)
    formula = by_formula(rows) if sizes is not None and sizes.table is not None else None
    found = screened(study, point, formula)
    if found.check.ends_the_call:
        return Result(found.check)  # type: ignore[return-value]
    if rows.covariates:
        found = after_covariates(found, study, rows, point)
    elif sizes is not None and may_need(found.following):
        found = after_size(found, sizes)
    result = from_evidence(found.check, found.mesh, found.evidence, study.support, point=point)
    if found.population is None:
        return result
    result = with_conditional(result, found)
    if not rows.covariates and not may_need(found.following):
        return result
    return of_population(
        result, found._replace(evidence=None), study.mesh.nodes, study.evidence.size
    )
