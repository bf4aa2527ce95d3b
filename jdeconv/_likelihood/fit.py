"""What `density` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import less, points
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.metadata import labelled
from jdeconv._base.pytree import static
from jdeconv._base.status import Status
from jdeconv._fits.density import Density, Points
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.cubics import between
from jdeconv._likelihood.dependence.conditional import Conditional
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.point_mass import PointMass
from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._likelihood.uncertainty import Uncertainty, checked_count, drawn
from jdeconv._rows.covariates import Terms
from jdeconv._rows.rows import aligned


class LikelihoodDensity(Density):
    """A distribution that can also serve as the prior of rows measured with error."""

    units: Units
    pieces: Pieces
    #: The bounds of X, which may be infinite.
    support: Array
    #: The weights of the spline, of each pair, and of a beta law if X is bounded.
    model_weights: Array
    #: The effective number of parameters, averaged with those weights.
    degrees_of_freedom: Array
    #: Whether `support` has a lower bound, and an upper one.
    bounded: tuple[bool, bool] = static()
    point: PointMass | None = None
    #: How X depends on covariates, or on the size of its error.
    conditional: Conditional | None = None
    uncertainty: Uncertainty | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.support.dtype

    @property
    def null_share(self) -> Array:
        """The mass at `point_mass`, or 0 if there is none. It errs on the high side."""
        null = jax.nn.sigmoid(self.point.log_odds) if self.point else 0
        return self.check.mask(jnp.asarray(null, self.degrees_of_freedom.dtype))

    def given(self, z: Any = None, *, noise: Observation | None = None) -> "LikelihoodDensity":
        """The density at one row of covariates z, or at the sd, exposure or trials of `noise`.

        >>> import numpy as np, jdeconv as jd
        >>> rng = np.random.default_rng(0)
        >>> age = rng.uniform(20, 80, 1000)
        >>> w = rng.normal(100 + age / 2, 8) + rng.normal(0, 6, 1000)
        >>> fit = jd.density(w, jd.noise.Normal(sd=6), covariates={"age": age})
        >>> print(fit.given({"age": 60}).mean().round(-1))
        130.0
        """
        terms, row = self.terms_for(z, "z"), []
        if terms:
            columns = terms.columns(z)
            if any(len(x) != 1 for x in columns.values()):
                raise ValueError("given takes one row of covariates. Use jax.vmap for several.")
            row = [points(x[0], self.dtype) for x in columns.values()]
        if noise is not None:
            _, noise, _ = aligned(labelled(np.zeros(1), None, self.check.unit), noise)
        result = _given(self, row, noise) if self.conditional else self
        result.check.raise_if_failed(result)
        return result

    def draws(self, key: Array, count: int) -> "LikelihoodDensity":
        """A stack of densities that the data could have come from, made without refitting.

        The spread of any statistic over them is its uncertainty. They take the error law as known
        and the rows as independent. Where that is not so, use `jd.interval`.

        >>> import jax, numpy as np, jdeconv as jd
        >>> w = np.random.default_rng(0).normal(size=1000)
        >>> draws = jd.density(w, jd.noise.Normal(sd=0.5)).draws(jax.random.key(0), 1000)
        >>> low, high = np.quantile(draws.quantile(0.5), [0.025, 0.975])
        >>> print(-0.2 < low < 0 < high < 0.1)
        True
        """
        if self.uncertainty is None:
            raise TypeError(
                "This density has no draws: it is itself a draw, or comes from `given` or glm. "
                "For X at given covariates, use fit.draws(key, count).given(z)."
            )
        return _draws(self, key, checked_count(count))

    def terms_for(self, covariates: Any, name: str = "covariates") -> Terms | None:
        """How to read covariates, which must be given just if the fit had some."""
        terms = self.conditional.trend.terms if self.conditional else None
        terms = terms if terms and terms.labels else None
        if terms and covariates is None:
            raise TypeError(f"This fit needs {name}: {', '.join(t.name for t in terms.terms)}.")
        if covariates is not None and not terms:
            raise TypeError(
                f"This fit has no covariates, so it takes no {name}. For X at one size of error, "
                "use given(noise=)."
            )
        return terms

    def posterior(self, w: Any, noise: Observation, *, covariates: Any = None) -> Posterior:
        """The distribution of each row's X given its W. The rows may be old or new.

        >>> import numpy as np, jdeconv as jd
        >>> w = np.random.default_rng(0).normal(scale=2**0.5, size=5000)
        >>> noise = jd.noise.Normal(sd=1.0)
        >>> print(f"{jd.density(w, noise).posterior(2.0, noise).mean():.1f}")
        1.0
        """
        return Posterior.of(self, w, noise, covariates)

    def log_likelihood(self, w: Any, noise: Observation, *, covariates: Any = None) -> Array:
        """log ∫ f(x) p(w | x) dx for each row. A row of infinite sd gives 0."""
        return self.posterior(w, noise, covariates=covariates).log_likelihood()

    @evaluated
    def _logpdf(self, x: Points) -> Array:
        z = self.units.locate(x)
        # Compared in the caller's units, so that rounding cannot put a bound outside the support.
        outside = (x[0] < self.support[0]) | (x[0] > self.support[1]) | jnp.isinf(z)
        log = self.pieces.log(jnp.where(outside, 0, z)) - jnp.log(self.units.unit)
        log += jax.nn.log_sigmoid(-self.point.log_odds) if self.point else 0
        return jnp.where(outside, -jnp.inf, log)

    @evaluated
    def _pdf(self, x: Points) -> Array:
        return jnp.exp(self._logpdf(x))

    @evaluated
    def _cdf(self, x: Points) -> Array:
        below = self.pieces.below(self.units.locate(x))
        return self._mixed(below, self.point.reached(x)) if self.point else below

    @evaluated
    def _sf(self, x: Points) -> Array:
        above = self.pieces.mirrored().below(-self.units.locate(x))
        return self._mixed(above, ~self.point.reached(x)) if self.point else above

    @evaluated
    def _quantile(self, p: Array) -> Array:
        def of_the_rest(p: Array) -> Array:
            x = self.units.value(jax.vmap(self.pieces.quantile)(p.ravel())).reshape(p.shape)
            return between(x, *self.support)

        if self.point:
            below = self.pieces.below(self.units.locate(self.point.at))
            x = self.point.quantile(p, self.null_share, below, of_the_rest)
        else:
            x = of_the_rest(p)
        return jnp.where((p >= 0) & (p <= 1), x, jnp.nan)

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        mean, variance = self.pieces.moments()
        moments = self.units.value(mean), variance * self.units.unit**2
        return self.point.moments(self.point.log_odds, *moments) if self.point else moments

    def _mixed(self, others: Array, at_point: Array) -> Array:
        return others + self.null_share * (at_point - others)

    def _summary(self) -> list[str]:
        null = [f"null_share={float(self.null_share):.3g}"] if self.point else []
        return super()._summary() + null


@compiled("count", lightly=True)
def _draws(fit: LikelihoodDensity, key: Array, count: int) -> LikelihoodDensity:
    return drawn(gate(fit.ok, fit), key, count)


@jax.jit
def _given(fit: LikelihoodDensity, row: list[Points], law: Any) -> LikelihoodDensity:
    assert fit.conditional is not None
    terms, law = fit.conditional.trend.terms, law and law.map_columns(lambda x: x[0])
    covariates = tuple(map(less, row, terms.offsets)) if terms else ()
    if not covariates and not fit.conditional.knows(law):
        return fit.replace(conditional=None, uncertainty=None)
    finite = jnp.isfinite(sum(covariates))
    check = fit.check.require(finite, Status.COVARIATES_NOT_FINITE, 1)
    check = check.require(law.valid, Status.BAD_NOISE, 1) if law else check
    pieces, log_odds = fit.conditional.given(covariates, law)
    point = fit.point and fit.point._replace(log_odds=log_odds)
    return fit.replace(check=check, pieces=pieces, point=point, conditional=None, uncertainty=None)
