"""Is there a trend left in the residuals?"""

from dataclasses import replace

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.curvature import ROWS, Trend, trends
from foldwise.core.checks.searches.remedies import TAKING_LOGS, logged
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.models.predictors import Linear, Logit
from foldwise.core.preprocessing.encoding import count_terms
from foldwise.core.preprocessing.moments import WIDEST
from foldwise.core.wording import amount, flags, listing

# The share of the residuals' variance. A yes or no is mostly noise, so less of it can be a trend.
SHARE, SHARE_OF_CLASSES = (Thresholds(limit, None, higher_is_better=False) for limit in (0.05, 0.02))
FEWEST_SPARE_ROWS = 10


def linearity(evidence: Evidence) -> Finding:
    """The value is the share of the residuals' variance that the strongest trend explains."""
    if not isinstance(evidence.model.predictor, Linear | Logit):
        return Finding(Status.SKIP, f"{evidence.model.spec.name} assumes no straight line.")
    if evidence.rows_used < evidence.n_terms + FEWEST_SPARE_ROWS:
        return Finding(Status.SKIP, f"A trend shows only with {FEWEST_SPARE_ROWS} more rows than terms.")
    scale = (SHARE_OF_CLASSES if evidence.task.has_classes else SHARE).set_by(evidence, "linearity")
    found, note = trends(evidence, scale.warn), sample_note(evidence, min(ROWS, len(evidence.sample.frame)))
    share = found[0].share if found else 0.0
    if (status := scale.status(share)) is Status.PASS:
        message = f"No bend or interaction explains over {scale.warn:.0%} of the residuals, beyond chance."
        return Finding(status, message + note, share)
    named = [trend for trend in found if trend.share > scale.warn]
    features = evidence.model.features
    unit = (
        "log-odds"
        if features.classes
        else f"log({features.target})"
        if features.log_target
        else features.target
    )
    remedy = _remedy(evidence, found)
    message = (
        f"The residuals follow {listing(list(dict.fromkeys(map(_name, named))))}. The strongest "
        f"trend explains {share:.0%} of them (PASS up to {scale.warn:.0%}), and is typically "
        f"{amount(found[0].size)} in {unit}. Use {remedy or '--query to add such a term'}.{note}"
    )
    columns = tuple(dict.fromkeys(name for trend in named for name in trend.columns))
    return Finding(status, message, share, columns, remedy=remedy)


def _name(trend: Trend) -> str:
    if trend.kind == "product":
        return f"the product of {listing(trend.columns)}"
    return f"a curve along {trend.columns[0] if trend.columns else 'the prediction'}"


def _remedy(evidence: Evidence, found: list[Trend]) -> str | None:
    if (trial := logged(evidence)) and trial.gain > 0.9 * found[0].share:
        return TAKING_LOGS
    features, basis = evidence.model.features, evidence.model.encoding.basis
    bent = list(dict.fromkeys(trend.columns[0] for trend in found if trend.is_logarithmic))
    if (
        all(trend.is_logarithmic for trend in found)
        and not features.transforms
        and all(map(str.isidentifier, bent))
    ):
        return flags("--param", [f"transform={{{', '.join(f'{name}: log' for name in bent)}}}"])
    if evidence.experiment.time in features.columns:  # Its powers would run away in the future.
        return None
    degree = max(basis.degree + 1, *(trend.degree for trend in found))
    terms = count_terms(features, replace(basis, degree=degree))
    return (
        f"--param degree={degree}" if evidence.n_terms < terms < min(evidence.rows_used / 3, WIDEST) else None
    )


LINEARITY = Check("linearity", "No trend is left in the residuals", linearity, better="lower")
