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
        f"MASE (mean absolute scaled error) is {score(evidence.metrics.cv['mase'])} in a backtest from "
        f"{counted(backtest.n_origins, 'forecast origin')}, compared with {listing(rivals)} forecast."
    )


def meaning(evidence: Evidence) -> str:
    """Return a sentence that explains the error in the target's own units, for a reader new to MASE."""
    backtest = backtest_of(evidence)
    calendar = backtest.inputs.calendar
    metrics = evidence.metrics
    repeated = (
        "the latest value"
        if backtest.best_rival == "naive"
        else f"the value from {counted(calendar.season, calendar.name)} earlier"
    )
    return (
        "The model was backtested: it forecast past periods from only what was known at the time. Its "
        f"average error (MAE) in {evidence.experiment.target} is {number(metrics.cv['mae'], 3)}, compared "
        f"with {number(metrics.baseline['mae'], 3)} for repeating {repeated}."
    )


def skill_terms(evidence: Evidence) -> tuple[str, str]:
    """Return the names of the loss that the skill is measured in, and of its baseline."""
    return "error", f"the {metric_name(backtest_of(evidence).best_rival)} forecast"


def coverage_in_words(evidence: Evidence) -> str | None:
    """Return a sentence on how many of the backtest's values its intervals contain, or None without any."""
    backtest = backtest_of(evidence)
    if backtest.coverage is None:
        return None
    return f"Its {LEVEL:.0%} intervals contain {percent(backtest.coverage)} of the backtest's actual values."


def by_step(backtest: BacktestResult, *, brief: bool = False) -> TextTable:
    """Return the table of the backtest's errors by step ahead. `brief` keeps a few evenly spaced steps."""
    steps = backtest.by_step
    if brief and len(steps) > MOST_STEPS_IN_BRIEF:
        steps = tuple(
            steps[round(k * (len(steps) - 1) / (MOST_STEPS_IN_BRIEF - 1))] for k in range(MOST_STEPS_IN_BRIEF)
        )
    rivals = [f"{capitalized(metric_name(name))} MASE" for name in backtest.rivals]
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
    note = f"The last column is the mean width of the model's {LEVEL:.0%} prediction interval."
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
        sentences.append(
            f"Where no future values of {listing(experiment.known)} were given, it assumes usual ones."
        )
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
        "MASE is the mean absolute scaled error. Each error is divided by that series' typical change over "
        f"{counted(calendar.season, calendar.name)}, so that large and small series count equally. A MASE of "
        "0.8 means that the errors are 20% smaller than that change. Later steps are harder to forecast, so "
        "compare the model with the naive forecasts at the same step, and not with 1."
    )


def terminal_sections(result: Result) -> Iterator[RenderableType]:
    yield as_table(by_step(backtest_of(result.evidence), brief=True))


PRESENTATION = Presentation(
    template="forecast.html",
    subject=subject,
    score_in_words=score_in_words,
    meaning=meaning,
    skill_terms=skill_terms,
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
