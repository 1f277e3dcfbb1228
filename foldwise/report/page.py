"""Renders the report, which is one self-contained HTML file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from foldwise.core.checks.own import own_checks, shown_path
from foldwise.core.checks.rule_sets import rule_set_for
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, row_list
from foldwise.report import (
    answers,
    commands,
    decision_tables,
    overview,
    review,
    tables,
    version_diff,
    weakness,
)
from foldwise.report.advice import Instruction, Invocation, actionable_finding, outcome
from foldwise.report.costs import costs_in_words
from foldwise.report.drivers import drivers
from foldwise.report.formats import RIGHT_TO_LEFT, capitalized, in_reading_order, number, printable, score
from foldwise.report.live import live
from foldwise.report.plots import Plot, champion, decisions, draw_plots, effects, forecasts
from foldwise.report.presentations import presentation_of
from foldwise.report.whole_model import whole_model

# The plots that show what each check judges, the best first.
SHOWN_BY = {
    "data_validation": ("blanks",),
    "convergence": ("loss",),
    "performance": ("predicted_actual", "confusion", "silhouettes", "scree"),
    "baseline": ("roc", "predicted_actual"),
    "generalization": ("silhouettes", "scree", "folds"),
    "conditioning": ("vif",),
    "collinearity": ("vif",),
    "distribution": ("qq", "confusion"),
    "outliers": ("residuals", "misfit"),
    "linearity": ("residuals",),
    "equal_variance": ("scale_location",),
    "independence": ("residuals_in_time",),
    "influence": ("influence",),
    "calibration": ("calibration", "actual_expected"),
    "drift": ("drift",),
}
# A finding that needs attention may also borrow a plot from the later sections.
ALSO_SHOWN_BY = {
    "leakage": ("importance",),
    "stability": ("coefficients", "odds_ratios", "segment_map", "loadings"),
    "duplicates": ("folds",),
    "challenger": ("coefficient_change",),
}
# A plot that no finding takes goes to its section here. Any other is shown with the scores.
SECTIONS = {
    "forecast": (*forecasts.NAMES, "by_step"),
    "drivers": ("importance", "tree", *effects.NAMES, "profiles", "segment_map", "loadings", "projection"),
    "terms": ("coefficients", "odds_ratios", "importances", "path"),
    "slices": decisions.SLICES,
    "ranking": ("gains", "lift"),
    "champion": (*champion.NAMES, "coefficient_change", "drift"),
}
MOST_THINGS_TO_DO = 2
# A longer command would push the scores out of sight. It is shown beside its finding in any case.
LONGEST_CODE_IN_A_STEP = 240


@dataclass(frozen=True)
class FindingsWithPlot:
    """Some findings, by the name of their check, and the plot that illustrates them."""

    findings: dict[str, Finding]
    plot: Plot | None


@dataclass(frozen=True)
class NextStep:
    """One of the next steps that the report recommends."""

    text: str
    instruction: Instruction | None = None
    check: str | None = None  # The check whose finding says more.


def render_report(
    result: Result,
    plots: Sequence[Plot],
    *,
    registry: overview.RegistryStatus | None = None,
    invocation: Invocation | None = None,
    monitored: Mapping[str, Any] | None = None,
) -> str:
    """Return the report as HTML.

    `registry` describes the registered version, if there is one. `invocation` says how the user ran foldwise,
    which decides how remedies are shown. `monitored` is the document of `foldwise monitor --json`.
    """
    evidence = result.evidence
    unplaced = {plot.name: plot for plot in plots}
    # Each root cause is shown with its own finding, and then the findings that follow from it.
    attention = [
        _findings_by_plot(result, (name, *consequences), SHOWN_BY | ALSO_SHOWN_BY, unplaced)
        for name, _, consequences in result.headlines
    ]
    passed = _findings_by_plot(result, overview.checks_with_status(result, Status.PASS), SHOWN_BY, unplaced)
    placed = {
        key: [unplaced.pop(name) for name in names if name in unplaced] for key, names in SECTIONS.items()
    }
    verb = "run" if registry else "check"
    invocation = invocation or Invocation()
    instructions = {
        name: invocation.instructions(each, evidence.experiment, verb)
        for name, each in result.findings.items()
    }
    presentation = presentation_of(evidence)
    template = _environment().get_template(presentation.template)
    return template.render(
        presentation.template_functions,
        presentation=presentation,
        checks=rule_set_for(evidence.experiment).checks,
        own_checks={name: shown_path(path) for name, path in own_checks(evidence.experiment).items()},
        result=result,
        evidence=evidence,
        interpretation=result.interpretation,
        experiment=evidence.experiment,
        registry=registry,
        live=live(monitored),
        whole=whole_model(result),
        instructions=instructions,
        steps=list(_next_steps(result, registry, instructions, invocation)),
        attention=attention,
        passed=passed,
        skipped={name: result.findings[name] for name in overview.checks_with_status(result, Status.SKIP)},
        plots=placed | {"scores": list(unplaced.values())},
    )


def notebook_frame(result: Result) -> str:
    """Return the report in an iframe, so that its styles and the notebook's do not affect each other."""
    page = render_report(result, draw_plots(result), invocation=Invocation(python=True))
    # Without this base, a link within the page would load the notebook into the frame.
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return (
        f'<iframe title="foldwise report" sandbox srcdoc="{escape(page)}" '
        'style="box-sizing: border-box; width: 100%; height: 720px; border: 1px solid #d5dae1"></iframe>'
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("foldwise.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            value if isinstance(value, Markup) else in_reading_order(printable(value, lines=True))
        ),
    )
    environment.filters |= {
        "score": score,
        "number": number,
        "counted": counted,
        "listing": listing,
        "verbatim": _verbatim,
    }
    environment.globals |= {
        "commands": commands,
        "drivers": drivers,
        "answers": answers,
        "decision_tables": decision_tables,
        "costs_in_words": costs_in_words,
        "weakness": weakness,
        "overview": overview,
        "review": review,
        "tables": tables,
        "version_diff": version_diff,
        "release": version("foldwise"),
    }
    return environment


def _verbatim(text: str) -> Markup:
    """Return HTML for text that may be copied.

    Right-to-left runs are isolated with <bdi>, since a direction mark would be pasted with the text.
    """
    return Markup(RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", escape(printable(text, lines=True))))


def _findings_by_plot(
    result: Result, checks: Sequence[str], shown_by: Mapping[str, Sequence[str]], unplaced: dict[str, Plot]
) -> list[FindingsWithPlot]:
    """Return the checks' findings grouped by the plot that shows them. Those without a plot form one group.

    Each plot that is used is removed from `unplaced`, so that it appears only once.
    """
    groups: dict[str, dict[str, Finding]] = {}
    for name in checks:
        plot = next((plot for plot in shown_by.get(name, ()) if plot in unplaced), "")
        groups.setdefault(plot, {})[name] = result.findings[name]
    return [FindingsWithPlot(findings, unplaced.pop(plot, None)) for plot, findings in groups.items()]


def _next_steps(
    result: Result,
    registry: overview.RegistryStatus | None,
    instructions: Mapping[str, Sequence[Instruction]],
    invocation: Invocation,
) -> Iterator[NextStep]:
    """Yield the next steps: what to do about the main causes, and then how to retrain or use the model."""
    experiment = result.evidence.experiment
    presentation = presentation_of(result.evidence)
    failed = {*overview.checks_with_status(result, Status.FAIL)}
    causes = [each for each in result.headlines if not each.finding.waived]
    if failed:
        causes = [each for each in causes if failed & {each.name, *each.consequences}]
    for headline in causes[: None if failed else MOST_THINGS_TO_DO]:
        name, finding = actionable_finding(result, headline)
        yield _step_for(name, finding, instructions[name], result.evidence)
    if failed or (registry and "rejected_by" in registry):
        yield NextStep("Train it again.")
    elif registry and registry.get("waiting"):
        command = f"foldwise promote {registry['name']} {registry['version']}"
        yield NextStep("Approve it to put it in use:", Instruction("", (command,)))
    elif registry:
        command = presentation.command_for(experiment, registry["name"])
        if not registry.get("champion"):
            command += f" --version {registry['version']}"
        yield NextStep(presentation.command_label, Instruction("", (command,)))
    elif commands.has_file(experiment):
        command = invocation.register or commands.command_for(experiment)
        yield NextStep(
            "Register it, so that it can score rows and be retrained:", Instruction("", (command,))
        )
    elif experiment.tables:  # The pipeline cannot read those.
        call = "result.predict()" if experiment.label else "result.predict(new_rows)"
        yield NextStep(presentation.command_label, Instruction("", (call,)))
    else:
        yield NextStep(presentation.call_label, Instruction("", (presentation.call,)))


def _step_for(
    name: str, finding: Finding, instructions: Sequence[Instruction], evidence: Evidence
) -> NextStep:
    """Return the step for one finding: the rows to look at, and its remedy or the check's general advice."""
    words = []
    rows = finding.rows
    if rows:
        words.append(f"Look at {row_list(sorted(rows[:5]), total=len(rows))}.")
    if instructions:
        is_short = sum(map(len, instructions[0].lines)) <= LONGEST_CODE_IN_A_STEP
        return NextStep(" ".join([*words, outcome(finding)]), instructions[0] if is_short else None, name)
    checks = rule_set_for(evidence.experiment).checks
    otherwise = checks[name].fallback_advice if name in checks else None
    if otherwise and not words:
        words.append(f"{capitalized(otherwise if isinstance(otherwise, str) else otherwise(evidence))}.")
    return NextStep(" ".join(words) or "Read this finding below.", check=name)
