"""Are there more rows than terms, and are the features and the target complete enough to mean something?"""

from collections.abc import Iterator
from dataclasses import replace

from foldwise.core.checks.check import Check
from foldwise.core.checks.remedy import Remedy, dropping_blanks, leaving_out, query_over
from foldwise.core.data.features import spelling
from foldwise.core.data.roles import matching_names
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import counted, listing, quoted

MOSTLY_BLANK = 0.5
MOST_CODED_FOR_A_ROBUST_MODEL = 0.1  # As a share of the rows.


def _target_codes(evidence: Evidence) -> list[float]:
    """Return the missing-value codes in a numeric target that distort the model, in ascending order."""
    experiment = evidence.experiment
    features = evidence.model.features
    target = features.target
    # A label is computed, and a declared kind says that the values are amounts.
    if not target or features.classes or experiment.label or evidence.backtest:
        return []
    if any(matching_names(given, [target]) for given in experiment.kinds):
        return []
    frame = evidence.sample.frame
    codes = sorted(features.codes_in(frame, target))
    is_resisted = (
        evidence.model.spec.robust and frame[target].isin(codes).mean() <= MOST_CODED_FOR_A_ROBUST_MODEL
    )
    return [] if is_resisted else codes


def _coded_target(evidence: Evidence, codes: list[float], value: float | None) -> Finding:
    target = str(evidence.experiment.target)
    share = evidence.sample.frame[target].isin(codes).mean()
    message = (
        f"The target {target} is {' or '.join(map(spelling, codes))} in {100 * share:.2g}% of the rows, "
        "far from its other values. That looks like a code for a missing value, which the model has "
        "learned as an amount. List it in `blanks` or, if it is real, give the target the kind numeric."
    )
    return Finding(Status.FAIL, message, value, (target,))


def _rows_and_blanks(evidence: Evidence) -> Finding:
    """FAIL unless there are more rows than terms, and WARN of any blank. The value is the rows per term."""
    n = evidence.data.rows_used
    # A user's Pipeline encodes its columns itself, perhaps in far fewer terms than ours.
    typed = evidence.model.features.typed
    p, unit = (len(typed), "column") if typed else (evidence.n_terms, "term")
    size = f"The model has {counted(p, unit)} and {counted(n, 'row')} to learn from."
    value = n / max(p, 1)
    if n <= p:
        message = f"{size} Without more rows than {unit}s it can fit anything, even pure noise."
        return Finding(Status.FAIL, message, value)
    if not evidence.data.blanks:
        return Finding(Status.PASS, f"{size} No feature has blanks.", value)
    columns = sorted(evidence.data.blanks, key=evidence.data.blanks.__getitem__, reverse=True)
    where = listing([f"{name} ({evidence.data.blanks[name]:,})" for name in columns])
    fate = (
        "They are passed to your Pipeline unchanged"
        if typed
        else "They are imputed and flagged, separately in each fold"
    )
    message = f"{size} There are blanks in {where}. {fate}."
    return Finding(Status.WARN, message, value, tuple(columns))


def classic(evidence: Evidence) -> Finding:
    """Judge the rows and blanks, and say of a WARN that the blanks are its cause."""
    found = _rows_and_blanks(evidence)
    if found.status is not Status.WARN:
        return found
    return replace(found, message=f"{found.message} The classic rules WARN of any blank in a feature.")


def scaled(evidence: Evidence) -> Finding:
    """Judge as `classic` does, but FAIL a code in the target, and WARN only of mostly blank numbers.

    A blank in a category is a level like any other, so only numbers can be mostly filled-in values.
    """
    found = _rows_and_blanks(evidence)
    n = evidence.data.rows_used
    codes = _target_codes(evidence)
    if codes and found.status is not Status.FAIL:
        return _coded_target(evidence, codes, found.value)
    if found.status is not Status.WARN:
        return found
    # A blank in a feature from a keyed table says that there were no rows, which is a fact like any other.
    numbers = set(evidence.model.features.numbers) - evidence.data.profile.event_features.keys()
    mostly_blank = [
        name for name in found.columns if name in numbers and evidence.data.blanks[name] > MOSTLY_BLANK * n
    ]
    if not mostly_blank:
        return Finding(Status.PASS, found.message, found.value, found.columns)
    where = listing([f"{name} ({evidence.data.blanks[name] / n:.0%})" for name in mostly_blank])
    message = (
        f"Over half of the rows are blank in {where}. The effect that is reported for such a column "
        "describes only the rows that have a value."
    )
    return Finding(Status.WARN, message, found.value, tuple(mostly_blank))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    target = str(evidence.experiment.target)
    if target not in finding.columns:
        yield from leaving_out(evidence, finding.columns)
        return
    codes = _target_codes(evidence)
    spelt = list(map(spelling, codes))
    column = quoted(target)
    condition = f"WHERE {column} NOT IN ({', '.join(spelt)}) OR {column} IS NULL"
    yield Remedy(
        f"dropping the rows where {target} is {' or '.join(spelt)}",
        {"query": query_over(evidence, "*", condition)},
        lambda frame: frame[~frame[target].isin(codes)],
    )


def classic_remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield dropping the rows with blanks, and then their columns.

    The classic rule warns of any blank, so dropping a few rows may be enough.
    """
    if finding.columns:
        yield dropping_blanks()
    yield from remedies(evidence, finding)


DATA_VALIDATION = Check(
    "data_validation",
    "There are more rows than model terms, no numeric feature is mostly blank, and the target holds no code",
    scaled,
    remedies=remedies,
    fallback_advice="add rows, fill the blanks at the source, or choose fewer columns",
)
CLASSIC_DATA_VALIDATION = replace(
    DATA_VALIDATION,
    description="There are more rows than model terms, and no feature has blanks",
    rule=classic,
    remedies=classic_remedies,
)
