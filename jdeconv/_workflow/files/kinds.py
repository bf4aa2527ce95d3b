"""The file format: for each kind of object, the entries that hold each field.

In `field="entry"`, the left side is ours to change. The right side is in users' files, and in
docs/files.md, and never changes. To add a kind or a field, add its line here (a field as a
`Maybe`), its name there, and a sample with `python -m tests.workflow.samples`.
"""

from typing import Any

from jdeconv._fourier.berkson.mixture import BerksonDensity
from jdeconv._fourier.berkson.regression import BerksonCurve
from jdeconv._fourier.berkson.span import Span
from jdeconv._fourier.kde import KernelDensity
from jdeconv._fourier.regression.kernel import KernelCurve
from jdeconv._fourier.regression.minimum_contrast import ContrastCurve
from jdeconv._fourier.sinc_series import ContrastDensity, TruncatedContrastDensity
from jdeconv._fourier.weighted.multivariate import WeightedMixture
from jdeconv._fourier.weighted.univariate import WeightedDensity
from jdeconv._laws import counts, estimated, families, limits
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._likelihood import priors
from jdeconv._likelihood.coefficients.families import Binomial, Normal, Poisson
from jdeconv._likelihood.coefficients.hazards import Hazards
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.dependence.conditional import Conditional
from jdeconv._likelihood.dependence.trend import Link, Size, Trend
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.joint.fit import JointDensity
from jdeconv._likelihood.joint.marginal import Marginal
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.long_run.model import Model, Parameters
from jdeconv._likelihood.long_run.scale import Logarithm
from jdeconv._likelihood.long_run.table import Coding
from jdeconv._likelihood.long_run.tabulated import Tabulated
from jdeconv._likelihood.point_mass import PointMass, WithPointMass
from jdeconv._likelihood.regression import LikelihoodCurve
from jdeconv._likelihood.uncertainty import Models, Population, Uncertainty
from jdeconv._rows.rows import Rows
from jdeconv._summary.grid import Grid, Resolution
from jdeconv._summary.merging import RunningSummary
from jdeconv._summary.summary import Summary
from jdeconv._workflow import box_cox
from jdeconv._workflow.files.entries import (
    Always,
    AnyKind,
    Fields,
    Maybe,
    Several,
    Under,
    choice,
    plain,
)
from jdeconv._workflow.files.parts import (
    AXIS,
    CHECK,
    CUBICS,
    LINEAR,
    PIECES,
    SPLINE,
    TERMS,
    UNIT,
    UNITS,
    inverse,
    per_row,
    same,
)
from jdeconv._workflow.scales import BackTransformed

KINDS: dict[str, Fields] = {}
ANY = AnyKind(KINDS)


def _fit(kind: str, cls: type, /, **fields: Any) -> None:
    KINDS[kind] = Fields(cls, check=CHECK, **fields)


def _law(kind: str, cls: type, /, **fields: Any) -> None:
    KINDS[kind] = Fields(cls, _unit=UNIT, **fields)


# Observations.
_SD, _ESTIMATED = per_row("sd"), Under("estimate", CHECK)
_law("normal", families.Normal, sd=_SD)
_law("exact", families.Exact, sd=_SD)
_law("laplace", families.Laplace, sd=_SD)
_law("uniform", families.Uniform, sd=_SD)
_law("student_t", families.StudentT, sd=_SD, df=per_row("df"))
_law("poisson", counts.Poisson, exposure=per_row("exposure"))
_law("binomial", counts.Binomial, trials=per_row("trials"))
_law("multivariate_normal", MultivariateNormal, cov="cov")
_LIMITS = {name: Maybe(per_row(name)) for name in ("lower", "upper")}
_law("censored", limits.Censored, noise=Under("noise", ANY), **_LIMITS)
_law("truncated", limits.Truncated, noise=Under("noise", ANY), **_LIMITS)
_TABLE: dict[str, Any] = same("bias centre kappa residual log_densities")
_TABLE |= {"unit": "scale", "totals": "cdfs", "sd": _SD, "check": _ESTIMATED}
_law("estimated_error", estimated.Estimated, **_TABLE)
_law("estimated_mean_error", estimated.Averaged, **_TABLE, single_sd="single_sd")
_law("estimated_normal", estimated.EstimatedNormal, sd=_SD, check=_ESTIMATED, single_sd="single_sd")
_law("normal_scale_mixture", estimated.ScaleMixture, sd=_SD, check=_ESTIMATED, spread="spread")

# The classical estimators.
_POSITIVE: dict[str, Any] = {"axis": AXIS, "spline": SPLINE, "level": "level"}
_LINEAR = _POSITIVE | {"tails": inverse(Always(None))}
_fit("kernel_density", KernelDensity, **_LINEAR, bandwidth="bandwidth")
_fit("sinc_density", ContrastDensity, **_LINEAR, **same("cutoff centre"))
_fit("finite_sinc_density", TruncatedContrastDensity, **_LINEAR, **same("cutoff centre terms"))
_WEIGHTED, _MIXTURE = same("bandwidth ridge weights"), same("offset centres probabilities")
_fit("weighted_density", WeightedDensity, **_POSITIVE, **_WEIGHTED)
_fit("weighted_joint_density", WeightedMixture, **_MIXTURE, **_WEIGHTED)
_RATIO = {"axis": AXIS, "moments": inverse(SPLINE)} | same("pivot_floors ridge y_mean")
_RESPONSE = same("y_range y_offset")
_fit("kernel_curve", KernelCurve, **_RATIO, **_RESPONSE, bandwidth="bandwidth")
_fit("sinc_curve", ContrastCurve, **_RATIO, **_RESPONSE, **same("cutoff density_cutoff"))
_COMPONENTS = Fields(
    Rows,
    **same("w weights count offset y_offset"),
    log_unit="log_weight_unit",
    noise=Under("noise", ANY),
    unit=UNIT,
    **dict.fromkeys(("y", "counts", "terms", "others"), Always(None)),
    covariates=Always(()),
    devices=Always(1, checked=False),
)
_fit("berkson_density", BerksonDensity, components=Under("rows", _COMPONENTS), **same("bandwidth"))
_SPAN = Under("span", Fields(Span, **same("ends knees softness middle reach")))
_SERIES = same("intercept coefficients bandwidth")
_fit("berkson_curve", BerksonCurve, axis=AXIS, span=_SPAN, **_SERIES, **_RESPONSE)

# The likelihood estimators.
_LINK = Fields(Link, **same("centre spread pivot"), limits=Maybe("limits"))
_SIZE = Fields(Size, name=plain("name", str), **same("floor ends slopes spread"))
_TREND = Fields(
    Trend,
    **same("coefficients centres scales means"),
    link=Under("link", _LINK),
    terms=TERMS,
    size=Maybe(Under("size", _SIZE)),
)
_CONDITIONAL = Fields(Conditional, trend=_TREND, pieces=PIECES, log_odds=Maybe("log_odds"))
_POINT = Fields(PointMass, at=("value", Maybe("remainder")), log_odds="log_odds")
_PRIORS: dict[str, Fields] = {}
_PRIOR, _BARE = AnyKind(_PRIORS), {"penalty": Always(None), "start": Always(None)}
_PRIORS["log_spline"] = Fields(priors.LogSpline, **_BARE, widths="widths")
_PRIORS["sinh_arcsinh_pair"] = Fields(priors.Pair, **_BARE, **same("nodes widths"))
_PRIORS["beta"] = Fields(priors.Beta, **_BARE, **same("design widths"))
_PRIORS["with_point_mass"] = Fields(WithPointMass, **_BARE, rest=Under("rest", _PRIOR))
_MODELS = Fields(Models, family=_PRIOR, theta="parameters", frame="root", strays="strays")
_POPULATION = Fields(Population, frame="root", **same("rows size odds"))
_UNCERTAINTY = Fields(
    Uncertainty,
    **same("nodes widths"),
    models=Several("models", _MODELS),
    population=Maybe(Under("trend", _POPULATION)),
)
_fit(
    "density",
    LikelihoodDensity,
    units=UNITS,
    pieces=PIECES,
    **same("support model_weights degrees_of_freedom"),
    bounded=plain("bounded", bool),
    point=Maybe(Under("point_mass", _POINT)),
    conditional=Maybe(Under("trend", _CONDITIONAL)),
    uncertainty=Maybe(Under("uncertainty", _UNCERTAINTY)),
)
_LINE: dict[str, Any] = {"units": UNITS, "linear": LINEAR}
_fit(
    "curve",
    LikelihoodCurve,
    density=Under("density", ANY),
    cubics=CUBICS,
    **_LINE,
    **_RESPONSE,
    frame=Maybe("curve_root"),
    slope_frame=Maybe("slopes_root"),
)
_FAMILIES = {"normal": Normal, "binomial": Binomial, "poisson": Poisson, "cox": Hazards}
_fit(
    "coefficients",
    Coefficients,
    _params="params",
    _covariance="cov_params",
    _scale="scale",
    line="line",
    **_LINE,
    family=choice("family", _FAMILIES),
    label=plain("label", str),
    density=Maybe(Under("density", ANY)),
    naive=Maybe(Under("naive", ANY)),
    others=Maybe(Under("predictors", LINEAR)),
)
_FREEDOM = same("degrees_of_freedom")
_fit("joint_density", JointDensity, **_MIXTURE, component_covs="covariances", **_FREEDOM)
_fit("normal_mixture", Marginal, **same("offset centres sds"), shares="probabilities")
_CODING = Fields(
    Coding,
    logarithm=Fields(Logarithm, **same("centre reach signed")),
    **same("spread step two_part shares covariate_means covariate_sds"),
)
_PARAMETERS = Fields(
    Parameters,
    **same("power mean log_sd shape log_error error_trend wide_logit wide_excess shifts slopes"),
    **same("logit log_logit_sd correlation logit_shifts logit_slopes"),
)
_fit(
    "long_run_mean",
    LongRunMean,
    model=Fields(Model, coding=Under("scale", _CODING), at=Under("model", _PARAMETERS)),
    shares="shares",
    table=Fields(Tabulated, mean="table_mean", sd="table_sd", logs="table_log_density"),
    terms=TERMS,
    columns=plain("occasions", int),
)
_BOX_COX = Fields(box_cox.Inverse, **same("errors shares"), power=plain("power", float))
_fit(
    "back_transformed", BackTransformed, source=Under("source", ANY), inverse=_BOX_COX, ends="ends"
)

# Summaries.
_SIZES = {name: plain(name, int) for name in ("cells", "levels", "order", "refine")}
_RESOLUTION = Fields(Resolution, **_SIZES, refinable=Always(False))
_GRID = Fields(Grid, axis=AXIS, **same("first_level level_step"), resolution=_RESOLUTION)
_SUMS: dict[str, Any] = {"comb": "sums", "squares": "squares", "response": Always(None)}
_fit(
    "summary",
    RunningSummary,
    summary=Fields(
        Summary, check=Under("grid", CHECK), grid=_GRID, noise=Under("noise", ANY), **_SUMS
    ),
    **same("counts extremes"),
    lost=("sums_remainder", "squares_remainder", "counts_remainder"),
    log_unit="log_weight_unit",
    bounds=plain("bounds", float),
)
