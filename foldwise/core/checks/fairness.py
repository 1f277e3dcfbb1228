"""Whether the model treats the groups of each protected column alike. It makes no claim about the law.

The limit of 0.8 is the customary four-fifths ratio.
"""

import math
from collections.abc import Iterator, Sequence

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, leaving_out
from foldwise.core.checks.searches.disparities import ERROR_RATES, Disparity, disparities
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.interpretation import Interpretation
from foldwise.core.interpretation.fairness import GroupOutcomes
from foldwise.core.interpretation.proxies import Proxy
from foldwise.core.wording import listing, told_apart

LIMITS = Thresholds(warn=0.8, fail=None)
MOST_GAPS_TOLD = 4


def fairness(evidence: Evidence) -> Finding:
    """Judge the gaps between protected groups, and whether the model learns from a protected column.

    The value is the lowest selection ratio of any protected column or, for a numeric target, the lowest ratio
    of mean absolute errors.
    """
    if not evidence.experiment.protected:
        return Finding(Status.SKIP, "No column is named in `protected`.")
    limits = LIMITS.set_by(evidence, "fairness")
    interpretation = Interpretation(evidence)
    compared = [each for each in interpretation.fairness.values() if len(each.groups) > 1]
    gaps = [gap for gap in disparities(compared) if _status(gap, limits) is not Status.PASS]
    gaps.sort(key=lambda gap: -_status(gap, limits).severity)
    learned_from = _protected_features(evidence)

    sentences = [_gap_in_words(gap, limits) for gap in gaps[:MOST_GAPS_TOLD]]
    if len(gaps) > MOST_GAPS_TOLD:
        sentences.append("The report lists more differences between the groups.")
    at_fault = [gap.outcomes.column for gap in gaps]
    sentences += [_parity_in_words(each, limits) for each in compared if each.column not in at_fault]
    sentences += _why_not_compared(evidence, compared)
    protected = evidence.experiment.protected
    named = [name for name in learned_from if name in protected]
    if named:
        sentences.append(
            f"The model uses {listing(named)} although it is protected, since `features` lists it."
        )
    derived = [name for name in learned_from if name not in protected]
    if derived:
        sentences.append(
            f"The model uses {listing(derived)}, which the query computes from a protected column."
        )
    stand_ins = {column: proxies for column, proxies in interpretation.proxies.items() if proxies}
    sentences += [proxies_in_words(column, proxies) for column, proxies in stand_ins.items()]

    statuses = [Status.PASS if compared else Status.SKIP, *(_status(gap, limits) for gap in gaps)]
    if learned_from:
        statuses.append(Status.WARN)
    proxy_names = [proxy.feature for proxies in stand_ins.values() for proxy in proxies]
    return Finding(
        max(statuses, key=lambda status: status.severity),
        " ".join(sentences),
        min(filter(math.isfinite, map(_headline_ratio, compared)), default=None),
        columns=tuple(dict.fromkeys([*at_fault, *learned_from, *proxy_names])),
    )


def proxies_in_words(column: str, proxies: Sequence[Proxy]) -> str:
    """Return a sentence that names the features which stand in for a protected column."""
    named = listing([f"{proxy.feature} (correlation {proxy.strength:.2f})" for proxy in proxies])
    role = "a proxy" if len(proxies) == 1 else "proxies"
    return f"The model can partly infer {column} from {role}: {named}."


def _status(gap: Disparity, limits: Thresholds) -> Status:
    """Return the status of a gap. A gap in an error rate is at least a WARN, whatever its ratio."""
    status = limits.status(gap.parity)
    return Status.WARN if status is Status.PASS and gap.measure.key in ERROR_RATES else status


def _protected_features(evidence: Evidence) -> list[str]:
    return evidence.features_from(evidence.experiment.protected)


def _headline_ratio(outcomes: GroupOutcomes) -> float:
    """Return the selection ratio or, for a number, the ratio of the mean absolute errors."""
    ratios = (outcomes.selection_ratio, outcomes.lowest_ratio("mae"))
    return next(ratio for ratio in ratios if ratio is not None)


def _gap_in_words(gap: Disparity, limits: Thresholds) -> str:
    outcomes = gap.outcomes
    measure = gap.measure
    means = measure.by_group.means[[gap.lower, gap.higher]]
    low, high = [f"{mean:.1%}" for mean in means] if measure.by_group.are_shares else told_apart(means)
    text = (
        f"The {measure.words} is {low} for {outcomes.column} = {outcomes.groups[gap.lower]}, and {high} "
        f"for {outcomes.column} = {outcomes.groups[gap.higher]}"
    )
    parity = f"{limits.format(gap.parity, '.2f')} ({limits})"
    if measure.key == "mean_error":
        return (
            f"{text}. The difference is {1 - gap.parity:.0%} of the RMSE, which leaves a parity of {parity}."
        )
    if measure.key not in ERROR_RATES:
        return f"{text}. That is a ratio of {parity}."
    if limits.status(gap.parity) is Status.FAIL:
        return f"{text}. Their rates of correct predictions have a ratio of {parity}."
    return f"{text}."


def _parity_in_words(outcomes: GroupOutcomes, limits: Thresholds) -> str:
    """Return what is to be said of a column in which no gap was found."""
    ratio = _headline_ratio(outcomes)
    name = "ratio of the mean absolute errors" if outcomes.selection_ratio is None else "selection ratio"
    if math.isnan(ratio):
        cause = "makes no errors" if outcomes.selection_ratio is None else "predicts no row as positive"
        return f"The groups of {outcomes.column} have no {name}, because the model {cause}."
    text = f"Between the groups of {outcomes.column}, the {name} is {limits.format(ratio, '.2f')} ({limits})."
    if limits.status(ratio) is Status.PASS:
        return f"{text} No difference in their errors is both large and statistically significant."
    return (
        f"{text} With so few rows, that is not statistically significant. "
        "It does not prove that the groups are treated alike."
    )


def _why_not_compared(evidence: Evidence, compared: Sequence[GroupOutcomes]) -> list[str]:
    """Return a sentence on the protected columns whose groups could not be compared, if there are any."""
    if not evidence.task.has_target:
        return ["A model without a target has no outcomes to compare by group."]
    done = {each.column for each in compared}
    names = [name for name in evidence.experiment.protected if name not in done]
    return [f"{listing(names)}: there are fewer than two groups among the held-out rows."] if names else []


def _remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    return leaving_out(evidence, _protected_features(evidence))


FAIRNESS = Check(
    "fairness",
    "Protected groups get similar decisions and error rates, and no protected column is a feature",
    fairness,
    better="higher",
    remedies=_remedies,
    aim="honest",
    fallback_advice="have a person judge whether the gaps, and the features behind them, are justified",
    only_warns=True,
)
