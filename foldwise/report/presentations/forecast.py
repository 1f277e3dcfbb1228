"""How a forecast is shown. Its sections of the report are in forecast.html."""

from collections.abc import Iterator

from rich.console import RenderableType

from foldwise.core.evidence.backtest import BacktestResult
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.outlook import LEVEL, Outlook
from foldwise.core.experiment import Experiment
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, metric_name
from foldwise.report.console import as_table
from foldwise.report.formats import capitalized, number, percent, score
from foldwise.report.presentations.presentation import Presentation
from foldwise.report.text_table import TextTable

MOST_STEPS_IN_BRIEF = 4


def subject(evidence: Evidence) -> str:
    """Return what is forecast, how far ahead, and from how many rows and series."""
    backtest = backtest_of(evidence)
    ahead = counted(evidence.experiment.horizon or 0, backtest.inputs.calendar.name)
    size = f"{counted(evidence.data.rows_used, 'row')} of {backtest.n_series:,} series"
    return f"{evidence.model.spec.name} forecast of {evidence.experiment.target}, {ahead} ahead, on {size}"


def score_in_words(evidence: Evidence) -> str:
    """Return the sentence that compares the backtest's MASE with that of the naive forecasts."""
    backtest = backtest_of(evidence)
    rivals = [
        f"{score(rival.scores['mase'])} for the {metric_name(name)}"
        for name, rival in backtest.rivals.items()
    ]
    return (
        f"MASE {score(evidence.metrics.cv['mase'])} in a backtest from "
        f"{counted(backtest.n_origins, 'origin')}, against {listing(rivals)} forecast."
    )


def meaning(evidence: Evidence) -> str:
    """Return a sentence that explains the error in the target's own units, for a reader new to MASE."""
    backtest = backtest_of(evidence)
    calendar = backtest.inputs.calendar
    metrics = evidence.metrics
    repeated = (
        "the latest value"
        if backtest.best_rival == "naive"
        else f"the value {counted(calendar.season, calendar.name)} before"
    )
    return (
        f"Forecasting the past from what was known at the time, the model misses "
        f"{evidence.experiment.target} by {number(metrics.cv['mae'], 3)} on average (MAE), against "
        f"{number(metrics.baseline['mae'], 3)} for repeating {repeated}."
    )


def baseline_loss_in_words(evidence: Evidence) -> str:
    return f"the error of the {metric_name(backtest_of(evidence).best_rival)} forecast"


def coverage_in_words(evidence: Evidence) -> str | None:
    backtest = backtest_of(evidence)
    if backtest.coverage is None:
        return None
    return f"Its {LEVEL:.0%} intervals hold {percent(backtest.coverage)} of the backtest's outcomes."


def by_step(backtest: BacktestResult, *, brief: bool = False) -> TextTable:
    """Return the table of the backtest's errors by step ahead. `brief` keeps a few evenly spaced steps."""
    steps = backtest.by_step
    if brief and len(steps) > MOST_STEPS_IN_BRIEF:
        steps = tuple(
            steps[round(k * (len(steps) - 1) / (MOST_STEPS_IN_BRIEF - 1))] for k in range(MOST_STEPS_IN_BRIEF)
        )
    rivals = [capitalized(metric_name(name)) for name in backtest.rivals]
    rows = [
        (
            f"{step['step']:.0f}",
            number(step["mae"], 3),
            *(score(step[key]) for key in ("mase", *(f"{name}_mase" for name in backtest.rivals))),
            number(step["mean_width"], 3),
        )
        for step in steps
    ]
    headings = [
        f"{capitalized(backtest.inputs.calendar.name)}s ahead",
        "MAE",
        "MASE",
        *rivals,
        f"{LEVEL:.0%} width",
    ]
    note = "The naive forecasts are given by their MASE. The width is the interval's, on average."
    return TextTable(headings, rows, note=note)


def outlook_table(experiment: Experiment, outlook: Outlook) -> TextTable:
    """Return the series, period, forecast and interval of the periods to come."""
    calendar = outlook.calendar
    rows = [
        (row.series, calendar.label(row.period), *map(number, (row.forecast, row.low, row.high)))
        for row in outlook.rows.itertuples()
    ]
    headings = ["Series", capitalized(calendar.name), "Forecast", f"{LEVEL:.0%} low", f"{LEVEL:.0%} high"]
    sentences = []
    n_listed = outlook.rows["series"].nunique()
    if n_listed < outlook.n_series:
        sentences.append(f"These are the {n_listed:,} largest of {outlook.n_series:,} series.")
        sentences.append("`foldwise forecast` writes them all.")
    if experiment.known and not outlook.has_plans:
        sentences.append(f"Where no plan was given, it takes {listing(experiment.known)} to be as usual.")
    return TextTable(headings, rows, text_columns=(0, 1), note=" ".join(sentences))


def outlook_in_words(outlook: Outlook) -> str:
    """Return when the forecast was made, and which series are drawn."""
    when = f"on {outlook.made_at:%Y-%m-%d at %H:%M} UTC" if outlook.made_at else "in training"
    latest = outlook.lines.dropna(subset="actual")["period"].max()
    sentence = f"This forecast was made {when}, from the history up to {outlook.calendar.label(latest)}."
    n_drawn = outlook.lines["series"].nunique()
    if n_drawn < outlook.n_series:
        sentence += f" Of the {outlook.n_series:,} series, only the {n_drawn} largest are drawn."
    return sentence


def mase_in_words(backtest: BacktestResult) -> str:
    calendar = backtest.inputs.calendar
    return (
        "MASE is the mean absolute scaled error. Each miss is divided by how far that series had typically "
        f"been from its own value {counted(calendar.season, calendar.name)} before, so large and small "
        "series count alike. At 0.8 the misses are a fifth smaller than that change. Later steps are harder, "
        "so set the model beside the naive forecasts, and not beside 1."
    )


def terminal_sections(result: Result) -> Iterator[RenderableType]:
    yield as_table(by_step(backtest_of(result.evidence), brief=True))


PRESENTATION = Presentation(
    template="forecast.html",
    subject=subject,
    score_in_words=score_in_words,
    meaning=meaning,
    baseline_loss_in_words=baseline_loss_in_words,
    coverage_in_words=coverage_in_words,
    terminal_sections=terminal_sections,
    command_label="Forecast:",
    command="foldwise forecast {name} --out forecast.csv",
    call_label="Forecast:",
    call="result.forecast(interval=0.9)",
    template_functions={
        "by_step": by_step,
        "outlook_table": outlook_table,
        "outlook_in_words": outlook_in_words,
        "mase_in_words": mase_in_words,
    },
)
