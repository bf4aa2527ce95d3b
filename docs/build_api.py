"""Write api.md from the docstrings: `python docs/build_api.py`. A test keeps it current."""

import inspect
import re
from pathlib import Path
from typing import Any

import jdeconv as jd
from jdeconv._base.status import Result
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Density
from jdeconv._fourier.linear_density import LinearDensity
from jdeconv._fourier.weighted.multivariate import WeightedMixture
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.joint.fit import JointDensity
from jdeconv._likelihood.joint.posterior import JointPosterior
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._optim.tune import Tuned
from jdeconv._summary.merging import RunningSummary
from jdeconv._workflow.intervals import Interval

PAGE = Path(__file__).with_name("api.md")
#: The classes that functions return, with the members that are meant for users.
RESULTS = {
    "Every result": (Result, "ok status message"),
    "A density": (Density, "pdf logpdf cdf sf quantile sample mean var"),
    "A Fourier density": (LinearDensity, "raw_pdf raw_cdf"),
    "A likelihood density": (LikelihoodDensity, "null_share given posterior log_likelihood"),
    "A posterior": (
        Posterior,
        "mean var std unshrunk pdf cdf sf quantile interval sample null_probability "
        "false_sign_rate discoveries rank_interval log_likelihood to_frame",
    ),
    "A joint density": (WeightedMixture, "pdf logpdf sample mean var cov marginal"),
    "A joint likelihood density": (
        JointDensity,
        "components shares means covariances conditional modes posterior log_likelihood",
    ),
    "A joint posterior": (
        JointPosterior,
        "mean cov var std sample mixtures log_likelihood to_frame",
    ),
    "A long-run mean": (LongRunMean, "power correlation posterior"),
    "A curve": (Curve, "predict slope"),
    "A table of coefficients": (
        Coefficients,
        "names params bse tvalues pvalues scale cov_params conf_int predict summary to_frame",
    ),
    "An interval": (Interval, "to_frame"),
    "The outcome of a search": (Tuned, ""),
    "A summary": (RunningSummary, "rows outside"),
}
MEMBERS = {
    jd.noise.Observation: "log_prob at_most at_least possible",
    jd.noise.Noise: "cf pdf logpdf cdf sample mean single standard_cf",
    jd.noise.MultivariateNormal: "cf pdf logpdf sample",
    jd.kernels.Kernel: "profile transform second_moment",
}


def signature(function: Any) -> str:
    """The parameters, without annotations."""
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return re.sub(r"GradientTransformation\(.*>\)", "secant", text)


def markdown(docstring: str) -> str:
    blocks = []
    for block in docstring.split("\n\n"):
        heading, _, rest = block.partition("\n")
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif heading in ("Args:", "Attributes:"):
            block = re.sub(r"(?m)^    (\w+):", r"- `\1`:", rest).replace("\n        ", "\n  ")
        elif heading == "Returns:":
            block = "Returns: " + inspect.cleandoc(rest)
        blocks.append(block)
    return "\n\n".join(blocks)


def entry(title: str, thing: Any, members: str) -> str:
    rows = []
    for name in members.split():
        member = getattr(thing, name)
        call = "" if isinstance(member, property) else signature(member)
        meaning = " ".join(inspect.getdoc(member).split("\n\n")[0].split())  # type: ignore[union-attr]
        rows.append(f"- `{name}{call}`: {meaning}")
    return "\n\n".join(
        filter(None, [f"### {title}", markdown(inspect.getdoc(thing)), "\n".join(rows)])
    )


def page() -> str:
    parts = ["# API reference", "`python docs/build_api.py` writes this page from the docstrings."]
    for module in (jd, jd.berkson, jd.noise, jd.kernels, jd.criteria):
        prefix = module.__name__.replace("jdeconv", "jd")
        parts.append(f"## `{prefix}`\n\n{inspect.getdoc(module)}")
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                call = "" if thing is jd.Status else signature(thing)
                body = entry(f"`{prefix}.{name}`\n\n`{name}{call}`", thing, MEMBERS.get(thing, ""))
                parts.append(body)
    parts.append("## What they return")
    parts += [entry(title, *result) for title, result in RESULTS.items()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
