"""How a model of independent rows is shown."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from foldwise.core.evidence.coverage import coverage
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.result import Result
from foldwise.core.wording import counted, metric_name
from foldwise.report import decision_tables
from foldwise.report.console import MOST_LINE_WIDTH, Paragraph, as_table
from foldwise.report.costs import constant_costs
from foldwise.report.drivers import UNSTABLE, UNSTABLE_VIF, drivers, is_unstable, strongest
from foldwise.report.formats import number, percent, printable, score
from foldwise.report.overview import baseline_in_words, scores
from foldwise.report.presentations.presentation import Presentation
from foldwise.report.text_table import TextTable
from foldwise.report.weakness import weakness_in_words

MOST_DRIVERS = 5
MOST_CHARACTERS = 7 * MOST_LINE_WIDTH  # In the terminal's table of drivers.


def subject(evidence: Evidence) -> str:
    """Return what was learned, such as `logistic model of churned = yes, on 2,000 rows and 9 terms`."""
    features = evidence.model.features
    of = f" of {features.target}" if features.target else ""
    if features.family.log_target:
        of = f" of log({features.target})"
    elif len(features.classes) == 2:
        of += f" = {features.classes[1]}"
    exposure = evidence.experiment.exposure
    if exposure:
        of += f" per {exposure}"
    weight = evidence.experiment.weight
    if weight:
        of += f", weighted by {weight}"
    width = counted(len(features.typed), "column") if features.typed else counted(evidence.n_terms, "term")
    size = f"{counted(evidence.data.rows_used, 'row')} and {width}"
    return f"{evidence.model.spec.name} model{of}, on {size}"


def score_in_words(evidence: Evidence) -> str:
    """Return sentences that compare the held-out scores with the baseline's.

    Without a target there is no baseline, and the score on all rows is compared with the held-out one.
    """
    first, *others = scores(evidence)
    if first.baseline is None:
        held_out = score(evidence.metrics.cv[first.metric])
        return f"{first.label} is {first} on all rows, and {held_out} on held-out rows."
    baseline_text = (
        f"{score(first.baseline)} for the baseline (always predicting {baseline_in_words(evidence)})"
    )
    if first.metric == "cost":  # The commoner class need not be the cheaper one to predict.
        policies = zip(constant_costs(evidence), evidence.model.features.classes, strict=True)
        baseline_text = " and ".join(
            f"{score(cost)} for always predicting {label}" for cost, label in policies
        )
    text = f"{first.label} is {first} on held-out rows, compared with {baseline_text}."
    return text + "".join(f" {each.label} is {each} (baseline {score(each.baseline)})." for each in others)


def skill_terms(evidence: Evidence) -> tuple[str, str]:
    """Return the names of the loss that the skill is measured in, and of its baseline."""
    return metric_name(evidence.model.family.loss_name), "the best constant prediction"


def coverage_in_words(evidence: Evidence) -> str | None:
    """Return a sentence on how many held-out rows the prediction intervals hold, or None without any."""
    found = coverage(evidence)
    if found is None:
        return None
    share = percent(found.coverage)
    text = (
        f"Its {found.level:.0%} prediction intervals contain the actual value for {share} of held-out rows."
    )
    if found.by_fifth:
        text += (
            f" Within each fifth of the rows, from low to high predictions, that share is "
            f"{min(found.by_fifth):.0%} to {max(found.by_fifth):.0%}."
        )
    return text


def meaning(evidence: Evidence) -> str:
    """Return a sentence that explains how good the model is, for a reader who does not know the metric."""
    first = scores(evidence)[0]
    cv = evidence.metrics.cv
    target = evidence.model.features.target
    if np.isnan(first.value):
        return "The score cannot be measured, because too few rows differ from each other."
    if first.baseline is None:
        if first.metric == "silhouette":
            return "A silhouette near 1 means that the segments are well separated. Near 0, they overlap."
        kept = counted(evidence.model.params["n_components"], "component")
        terms = counted(evidence.n_terms, "term")
        return f"The model reduces {terms} to {kept}, and keeps {percent(first.value)} of the variance."
    baseline_text = f"always predicting {baseline_in_words(evidence)}"
    if evidence.task.has_classes:
        usual = evidence.usual_metric
        where = " (averaged over the classes)" if usual == "balanced_accuracy" else ""
        return (
            f"On rows that it was not trained on, the model is right {percent(cv[usual])} of the "
            f"time{where}, compared with {percent(evidence.metrics.baseline[usual])} for {baseline_text}."
        )
    return (
        f"On rows that it was not trained on, the model's average error (MAE) in {target} is "
        f"{number(cv['mae'], 3)}, compared with {number(evidence.metrics.baseline['mae'], 3)} for "
        f"{baseline_text}."
    )


def terminal_sections(result: Result) -> Iterator[RenderableType]:
    """Yield the table of the strongest drivers, and a paragraph on the weak slice.

    A model without terms, rules, segments or components is described by its columns' importance, as is one
    that has fitted effects.
    """
    evidence = result.evidence
    table = drivers(result)
    if not table.rows or evidence.model.predictor.fitted_effects:
        table = decision_tables.importance(result)
    if not table.rows:
        return
    # The rules of a deep tree run to several lines each.
    lengths = accumulate(len("".join(row)) for row in table.rows[:MOST_DRIVERS])
    shown = max(sum(length <= MOST_CHARACTERS for length in lengths), 1)
    yield as_table(TextTable(table.headings, table.rows[:shown], table.text_columns))
    more = len(table.rows[shown:])
    remarks = [f"The report lists {more:,} more."] if more else []
    classes = evidence.model.features.classes
    if len(classes) > 2 and evidence.fit.coefficients:
        remarks.append(f"Each class is compared with {classes[0]}.")
    if any(map(is_unstable, strongest(evidence)[:shown])):
        remarks.append(f"{UNSTABLE} Unstable: it is collinear with other terms (VIF above {UNSTABLE_VIF}).")
    elif any(row[0].endswith(UNSTABLE) for row in table.rows[:shown]):
        remarks.append(decision_tables.COLLINEAR_NOTE)
    kept = decision_tables.kept_in_words(result)
    if kept:
        remarks.append(f"{kept} The report shows the rest in groups.")
    if remarks:
        yield Text(printable(" ".join(remarks)), "dim")
    if result.interpretation.slices:
        yield Paragraph("Slice", " ".join(weakness_in_words(result)))


PRESENTATION = Presentation(
    template="report.html",
    subject=subject,
    score_in_words=score_in_words,
    meaning=meaning,
    skill_terms=skill_terms,
    coverage_in_words=coverage_in_words,
    terminal_sections=terminal_sections,
    command_label="Score new rows:",
    command="foldwise predict {name}{rows} --out scores.csv",
    call_label="Use the fitted scikit-learn pipeline:",
    call="result.model.predict(new_rows)",
)
