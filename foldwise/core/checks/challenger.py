"""Is this model at least as good as the champion?"""

import math

from scipy.special import stdtrit

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.champion_comparison import Duel
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, counted, listing, metric_name

# How much more loss than the champion's, as a share of it, is too little to refuse a model for.
EXCESS = Thresholds(0.02, 0.02, higher_is_better=False)
CONFIDENCE = 0.999
# Between two nearly perfect models, a large ratio of losses means nothing.
LEAST_BRIER, LEAST_SHARE_OF_BASELINE = 1e-3, 1e-9
WHERE = {
    "new rows": "that the champion never saw",
    "refit": "with the champion's experiment refitted on these folds",
    "old table": "of the champion's table, with this experiment refitted on its folds",
}


def challenger(evidence: Evidence) -> Finding:
    """The value is the candidate's loss over the champion's, less 1."""
    if (succession := evidence.succession) is None:
        return Finding(Status.SKIP, "There is no champion to compare the model with.")
    rival = f"the champion, version {succession.version}"
    if succession.no_duel:
        return Finding(Status.SKIP, f"The model cannot be compared with {rival}. {succession.no_duel}")
    if (duel := succession.duel) is None:
        raise RuntimeError(succession.crashes["challenger"])
    least = LEAST_BRIER
    if not evidence.task.has_classes:
        least = LEAST_SHARE_OF_BASELINE * evidence.metrics.baseline[duel.metric]
    excess, scale = duel.difference / max(duel.champion, least), EXCESS.set_by(evidence, "challenger")
    noise = stdtrit(duel.rows - 1, CONFIDENCE) * duel.std_error + duel.handicap
    message = f"On {counted(duel.rows, 'row')} {WHERE[duel.method]}, {_losses(duel)} for {rival}"
    if duel.difference <= 0:
        return Finding(Status.PASS, f"{message}.", excess)
    if duel.difference <= max(noise, least) < math.inf or (status := scale.status(excess)) is Status.PASS:
        return Finding(Status.PASS, f"{message}: no worse beyond noise, or by over {scale.warn:.0%}.", excess)
    message += f": {excess:.0%} more {metric_name(duel.metric)}, which is beyond noise."
    dropped = succession.dropped
    if dropped and set(dropped) <= set(succession.leaks):
        message += (
            f" No remedy is needed: that is to be expected without {listing(dropped)}, which `leakage` named "
            "in the champion."
        )
        return Finding(Status.WARN, message, excess, dropped)
    advice = (
        f"it lacks the champion's {listing(dropped)}, so bring back what was useful"
        if dropped
        else "look at what changed in the table or the settings"
    )
    message += f" No remedy is tried, since the champion is already the better model: {advice}."
    return Finding(status, message, excess, dropped)


def _losses(duel: Duel) -> str:
    if duel.metric == "mse":
        return f"the RMSE is {amount(duel.candidate**0.5)}, against {amount(duel.champion**0.5)}"
    return f"the {metric_name(duel.metric)} is {amount(duel.candidate)}, against {amount(duel.champion)}"


CHALLENGER = Check("challenger", "The model is no worse than the champion", challenger, better="lower")
