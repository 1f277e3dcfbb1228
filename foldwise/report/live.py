"""The report's section on live performance, from what `foldwise monitor --json` gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from foldwise.core.wording import metric_name
from foldwise.report.formats import capitalized, score
from foldwise.report.plots import Plot
from foldwise.report.plots.live import batch_date, history_plots
from foldwise.report.text_table import TextTable


class LiveSection(NamedTuple):
    """The contents of the report's section on live performance."""

    status: str
    message: str
    batches: TextTable  # The newest batch comes first.
    plots: list[Plot]


def live(document: Mapping[str, Any] | None) -> LiveSection | None:
    """Return the section for the monitor's JSON document, or None if there is no document."""
    if not document:
        return None
    check = document["checks"]["live_performance"]
    return LiveSection(check["status"], check["message"], batches(document), history_plots(document))


def batches(document: Mapping[str, Any]) -> TextTable:
    """Return the table of logged batches, the newest first, with each score beside its expected range."""
    metrics = {batch["promised"]["metric"] for batch in document["batches"] if batch["promised"]}
    heading = capitalized(metric_name(*metrics)) if len(metrics) == 1 else "Score"
    when = "As of" if any(batch.get("as_of") for batch in document["batches"]) else "Scored"
    headings = [when, "Version", "Rows", "Outcomes", heading, "Expected range", "Input drift"]
    newest_first = document["batches"][::-1]
    rows = [_batch_cells(batch, len(metrics) > 1) for batch in newest_first]
    if any(batch.get("periods") for batch in newest_first):
        headings += ["Periods", "Backtest MAE"]
        rows = [
            (*row, *_period_cells(batch.get("periods")))
            for row, batch in zip(rows, newest_first, strict=True)
        ]
    note = (
        "Outcomes is the number of rows whose actual outcome is known. The expected range comes from "
        "cross-validation: 95% of batches score within it, if their rows are like the training rows. Input "
        "drift says whether a batch's columns have shifted from the training rows."
    )
    return TextTable(headings, rows, note=note)


def _period_cells(periods: Mapping[str, Any] | None) -> tuple[str, str]:
    """Return the cells for a forecast batch's first and last period, and its backtest MAE."""
    if not periods:
        return "-", "-"
    return " to ".join(dict.fromkeys([periods["first"], periods["last"]])), score(periods["backtest_mae"])


def _batch_cells(batch: Mapping[str, Any], names_metric: bool) -> tuple[str, ...]:
    """Return one batch's cells. `names_metric` puts the metric's name before the score."""
    actual = band = "-"
    expected_range = batch["promised"]
    if expected_range:
        metric = expected_range["metric"]
        name = f"{metric_name(metric)} " * names_metric
        band = f"{score(expected_range['low'])} to {score(expected_range['high'])}"
        if batch["matched"]:
            verdict = " fell" if batch["fell"] else " unsettled" if batch["unsettled"] else ""
            actual = f"{name}{score(batch['metrics'].get(metric))}{verdict}"
        elif batch["expected_from"] == "probabilities":
            actual = f"{name}{score(batch['expected'].get(metric))} estimated"
    counts = (f"{batch[name]:,}" for name in ("version", "rows", "matched"))
    return batch_date(batch), *counts, actual, band, "yes" if batch["drift"] else "no"
