"""The likelihood estimator of a density: an average over models of f, weighted by their evidence.

    f̂ = Σ p_k f̂_k,    p_k ∝ prior_k √evidence_k,    W ~ f ∗ f_U

The first model makes log f a cubic spline, whose third derivative is penalised more in some places
than in others. It can take any shape, and wins as the data grow. The other four are pairs of
normals, which keep the variance down where the data cannot tell more. The square root spreads the
weight wider than Bayes's rule would, which pays because no model is exactly true.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Status
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.evidence import STRAYS, Evidence
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.laplace import Prior, laplace
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.mesh import COARSE, Mesh
from jdeconv._likelihood.priors import LogSpline, NormalPair
from jdeconv._likelihood.study import Study, fit
from jdeconv._likelihood.support import Support
from jdeconv._rows.rows import observed_rows
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.plan import data_of

# For each pair, the prior means and then sds of: the log of its sd over the spread of W, the log
# odds of its first normal, the distance between the two in their sds, and the log ratio of those.
_PAIRS = (
    ((-0.15, 0.0, 0.0, 0.0), (1.0, 0.01, 0.01, 0.01)),  # one normal
    ((-0.15, 0.0, 3.4, 0.0), (1.0, 0.7, 1.2, 0.33)),  # two modes
    ((-0.15, 0.0, 0.0, 1.2), (1.0, 0.8, 0.4, 0.5)),  # two widths
    ((-1.4, 2.8, 0.0, 3.0), (0.3, 0.6, 1.5, 0.6)),  # a spike and a slab, under much noise
)
_LOG_PRIORS = (0.0, -2.1, -2.4, -3.7, -1.5)


def density(
    w: Any,
    noise: Observation | None = None,
    *,
    support: tuple[Any, Any] | None = None,
    weights: Any = None,
    counts: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
) -> LikelihoodDensity:
    """Estimate the density of X from W = X + U, as accurately as this package can.

    The smoothing is chosen from the data, and varies with x. The fit also gives each row's
    `posterior` and `log_likelihood`. One pass over the rows is the only cost that grows with their
    number.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        support: Bounds (low, high) on X, which W may exceed. Either may be None or infinite.
        weights: Sampling weights. A row of weight 0 is absent.
        counts: How many times each row occurred, for a table of values and their frequencies.
        cells: The size of the first histogram, to raise after `GRID_TOO_COARSE` under `jit`.
        mesh: 128 or 512 nodes for X. A plain call takes 512 where 128 would fail.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.exponential(size=5000) + rng.normal(scale=0.5, size=5000)
    >>> fit = jd.density(w, jd.noise.Normal(sd=0.5), support=(0, None))
    >>> print(f"{fit.cdf(0.0):.1f} {fit.quantile(0.5):.1f}")
    0.0 0.7
    """
    if isinstance(w, RunningSummary):
        data = data_of(w, noise, counts if weights is None else weights)
    else:
        data = observed_rows(w, noise, weights, counts=counts)
    bounds = Support.of(support, data.dtype, getattr(data, "check", data).unit)
    return fit(lambda study, _: fitted(study), data, bounds, cells, mesh)


def fitted(study: Study) -> LikelihoodDensity:
    """The estimate from a study's evidence."""
    return _fitted(study.check, study.mesh, study.evidence, study.support)


@compiled()
def _fitted(check: Check, mesh: Mesh, evidence: Evidence, support: Support) -> LikelihoodDensity:
    def model(prior: Prior) -> tuple[Array, ...]:
        mode = laplace(prior, evidence)
        masses = prior.values(mode.theta)
        # Rows that a model does not explain, such as a lone outlier, keep their mass in place.
        masses += (1 + evidence.pull(masses) / evidence.size) * STRAYS / evidence.size
        return masses, mode.log_marginal, mode.freedom - 1, mode.converged

    dtype = mesh.scale.dtype
    pairs = jax.lax.map(lambda shape: model(NormalPair.on(mesh, shape)), np.array(_PAIRS, dtype))
    masses, log_marginals, freedoms, converged = (
        jnp.concatenate([one[None], rest])
        for one, rest in zip(model(LogSpline.on(mesh)), pairs, strict=True)
    )
    weights = jax.nn.softmax(log_marginals / 2 + np.array(_LOG_PRIORS, dtype))
    masses = matmul(weights, masses)

    # A pair's search may fail where the pair is hopeless, and has no weight.
    sound = (converged[0] > 0) & (matmul(weights, 1 - converged) < 1e-4)
    check = _followed(check, mesh, evidence, masses).require(sound, Status.NOT_CONVERGED)
    pieces = Pieces.through(mesh.nodes, jnp.log(masses / mesh.widths), *support.limits(mesh.units))
    weights, freedom = check.mask(weights), check.mask(matmul(weights, freedoms))
    ends = support.ends[0].astype(dtype)
    return LikelihoodDensity(check, mesh.units, pieces, ends, weights, freedom, support.bounded)


def _followed(check: Check, mesh: Mesh, evidence: Evidence, masses: Array) -> Check:
    """Fail if, on the coarse mesh, the rows have detail that the fit could not follow."""
    if mesh.cells > COARSE:
        return check
    # No mesh resolves a point mass.
    atom = mesh.position(jnp.minimum(mesh.rounding.atom, 1e15)) - mesh.margin
    found, expected, variances = (
        jnp.where(jnp.abs(np.arange(len(masses)) - atom) < COARSE // 8, 0, rows)
        for rows in (evidence.imputed(masses), evidence.expected(masses), evidence.squares(masses))
    )
    # The mean χ² is at most 1 under a true model, and 2 in a resample.
    squares, damping = (found - expected) ** 2, expected / (expected + 2)
    missed = jnp.sum(damping * squares / (variances + 0.1)) > 3.5 * damping.sum()
    missed &= jnp.sum(squares / (expected + 2)) > 0.01 * evidence.size + 10
    peaks = found[2:-2] - 2 * jnp.maximum(found[:-4], found[4:]) - 3 * jnp.sqrt(found[2:-2])
    narrow = jnp.sum(jax.nn.relu(peaks)) > 0.005 * evidence.size
    return check.require(~(missed | narrow), Status.MESH_TOO_COARSE)
