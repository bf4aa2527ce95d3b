"""The model of X given the covariates: where its search starts, and what it says at the end."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import newton_step
from jdeconv._base.numerics import matmul
from jdeconv._base.roots import with_slope
from jdeconv._base.status import Check, Result, Status
from jdeconv._likelihood.coefficients import shape
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.points import Link, Observed, Places
from jdeconv._likelihood.coefficients.search import solved
from jdeconv._likelihood.coefficients.table import Frame, Table, completed, standardised
from jdeconv._likelihood.coefficients.uncertainty import cluster_count, covariance_of
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.locating import located
from jdeconv._likelihood.posteriors.row import EXACT
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows

_ROUNDS = 8
# The standard errors by which the variance of X must be clear of 0.
_CLEAR = 2.5


class Predictor(Result):
    """The rows in standard units, and the likelihood of their w."""

    joint: Joint
    #: The θ of `joint` from which a search starts.
    start: Array
    #: X in standard units as it was measured, and about its mean given w and the covariates.
    measured: Array
    calibrated: Array | None
    frame: Frame
    #: The variance of the slope's logarithm that comes from not knowing the variance of X.
    weakness: Array

    @classmethod
    def of(cls, rows: Rows, modelled: bool = True) -> Self:
        """The table's outcome holds y and the rows' other columns.

        Unless X is to be `modelled` here, the rows are only brought to standard units.
        """
        law, check = rows.noise, check_rows(rows).check
        whole = completed(located(rows))
        x, width, side = whole.noise.locate(whole.w)
        lost = jnp.sum(jnp.isnan(x) & (whole.weights > 0))
        check = check.require(lost == 0, Status.IMPOSSIBLE, lost)
        table, frame, check = standardised(whole, x, check)
        outcome = dict.fromkeys(("offset", "sd", "side"), jnp.zeros_like(x)) | (whole.others or {})
        table = table.replace(outcome=outcome | {"y": whole.y})
        check = _valid(table, check)
        if "offset" in (whole.others or {}):
            table = table.beside(outcome["offset"])

        zero, (low, high) = jnp.zeros_like(x[0]), law.support
        link = Link(Units(zero, zero, zero + 1), (float(low), float(high)))
        inside = x if link.linear else jnp.clip(x, low + width / 2 + 1e-20, high - width / 2)
        t, rate = with_slope(link, inside)
        gamma, sd, unit = _pilot(*jax.lax.stop_gradient((table, t, width * rate)))
        link = link.replace(units=Units(jnp.asarray(rows.offset), gamma[0], unit))
        units = link.units
        if not link.linear:
            middle, slope = with_slope(link.inverse, zero)
            units = units.replace(home=middle, unit=slope)

        source, fields = Observed(law, link, units, zero), whole.noise.law.columns()
        source = source.replace(law=law.with_columns(dict.fromkeys(fields)))
        width = jnp.maximum(width * rate / unit, EXACT)
        places = Places(whole.w, fields, link.units.place(t), width, side)
        table = table.replace(places=places)
        kappa = jnp.zeros_like(gamma).at[0].set(jnp.log(sd / unit))
        start, anchor = jnp.append(gamma.at[0].set(0) / unit, kappa), jnp.append(zero, kappa[0])
        joint = Joint(
            table,
            None,
            source,
            anchor,
            jax.lax.stop_gradient(_blur(table, kappa[0])),
            selected=any(law.hides),
        )
        if not modelled:
            return cls(check, joint, start, units.place(x), None, frame, zero)
        if not law.additive:
            # A centre and a width say little about a small count, so its first window is wide.
            doubt = table.mean(jnp.minimum(width * unit, 3) ** 2) / (2 * sd**2)
            start = start.at[len(gamma)].add(jax.lax.stop_gradient(jnp.log1p(doubt) / 2))
        joint = _windowed(joint, start)
        joint, start, weakness, check = _anchored(joint, start, check)
        places = joint.table.places
        calibrated = jax.lax.stop_gradient(source.standard(places.origin + places.shift))
        return cls(check, joint, start, units.place(x), calibrated, frame, weakness)


def _valid(table: Table, check: Check) -> Check:
    sound = [x >= 0 if name == "sd" else jnp.isfinite(x) for name, x in table.outcome.items()]
    count = jnp.sum((table.weights > 0) & ~jnp.stack(sound).all(0))
    check = check.require(count == 0, Status.BAD_COLUMN, count)
    if "clusters" not in table.outcome:
        return check
    return check.require(cluster_count(table) > 1, Status.ONE_CLUSTER)


def _pilot(table: Table, t: Array, width: Array) -> tuple[Array, Array, Array]:
    """A robust regression of t on z, the sd about it less the errors, and a scale for t."""
    home, z = table.mean(t), table.given
    size = jnp.abs(t - home).max()
    t, noise = (t - home) / size, jnp.minimum(width / size, 1e6) ** 2

    def revise(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        gamma, variance = state
        trust = variance / (variance + noise)
        residuals = t - matmul(z, gamma)
        # The weights of a t law with 8 degrees of freedom, scaled to suit a normal one.
        kept = 10.4 / (8 + trust * residuals**2 / variance)
        pull = table.mean(z * (kept * trust * residuals)[:, None])
        gram = table.gram(z, kept * trust)
        gamma -= newton_step(gram + 1e-6 * gram[0, 0] * np.eye(len(gram), dtype=t.dtype), pull)
        squares = table.mean(trust**2)
        found = table.mean(trust**2 * (kept * (t - matmul(z, gamma)) ** 2 - noise)) / squares
        # A variance that the errors hide is taken to be its own standard error.
        error = variance * jnp.sqrt(2 / ((table.size + 2) * squares))
        return gamma, jnp.maximum(found, error)

    start = jnp.zeros_like(z[0]), table.mean(t**2)
    gamma, variance = jax.lax.fori_loop(0, _ROUNDS, revise, start)
    unit = jnp.sqrt(variance + jnp.sum(gamma[1:] ** 2))
    return (size * gamma).at[0].add(home), size * jnp.sqrt(variance), size * unit


def _shares(table: Table, log_sd: Array) -> Array:
    """About the share of the variance of each row's w that is due to X."""
    places = table.places
    return jnp.where(places.side == 0, 1 / (1 + (places.width * jnp.exp(-log_sd)) ** 2), 0.5)


def _blur(table: Table, log_sd: Array) -> Array:
    """About the variance of X given w."""
    return jnp.exp(2 * log_sd) * table.mean(1 - _shares(table, log_sd))


def _windowed(joint: Joint, theta: Array) -> Joint:
    """The same likelihood, with the windows that suit this θ."""
    table, (_, gamma, kappa, _) = joint.table, joint.split(theta)

    def visit(rows: Table) -> Any:
        mean, sd = matmul(rows.given, gamma), jnp.exp(matmul(rows.given, kappa))
        return joint.source.window(rows.places, mean, sd)

    origin, shift, sd, phase = jax.lax.stop_gradient(table).map(visit)
    places = table.places.replace(origin=origin, shift=shift, sd=sd, phase=phase)
    return joint.replace(table=table.replace(places=places))


def _anchored(joint: Joint, start: Array, check: Check) -> tuple[Joint, Array, Array, Check]:
    """The flexible model, placed and scaled by a fit of t₄, its start and its `weakness`.

    That fit also shows whether X has a variance of its own.
    """
    rough = solved(joint, start.at[len(start) // 2].add(-math.log(shape.NORMAL_SD)))
    theta = rough.theta.at[len(start) // 2].add(math.log(shape.NORMAL_SD))
    _, gamma, kappa, _ = joint.split(theta)
    table, shares = joint.table, _shares(joint.table, kappa[0])
    share, unsure = table.mean(shares), covariance_of(rough)[len(gamma), len(gamma)]
    # The Hessian's error in the log sd is too small if the fit has stopped at its floor.
    unsure = jnp.maximum(4 * unsure, 2 / (table.size * table.mean(shares**2)))
    # What a column set aside explains of X also serves to find the slope.
    unsure /= (1 + jnp.sum(gamma[table.z.shape[1] :] ** 2) * jnp.exp(-2 * kappa[0])) ** 2
    clear = (unsure < _CLEAR**-2) & (rough.converged > 0)
    check = check.require(clear | (share > 0.4), Status.NOT_IDENTIFIED, share)
    anchor, blur = jnp.stack([gamma[0], kappa[0]]), _blur(table, kappa[0])
    joint = _windowed(joint, theta).replace(anchor=anchor, blur=blur, terms=shape.TERMS)
    start = jax.lax.stop_gradient(jnp.append(theta, shape.prior(theta.dtype)[0]))
    weakness = jnp.where(clear, unsure, _CLEAR**-2) * (1 - share) ** 2
    return joint, start, weakness, check
