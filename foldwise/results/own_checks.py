"""Runs the user's own checks. Each is given the Result that the Python calls return."""

import copy
import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import pandas as pd

from foldwise.core import result
from foldwise.core.checks.own import own_checks, shown_path
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, OwnFinding, Status
from foldwise.core.table import Frames, Table
from foldwise.core.user_code.errors import described
from foldwise.core.user_code.importing import import_object
from foldwise.reading.redaction import redacted
from foldwise.reading.table_sources import TableSources
from foldwise.results import out_of_fold
from foldwise.results.result import Result

OwnCheck = Callable[[Result], Any]


@dataclass(frozen=True)
class TrainingData:
    """What a result needs beside its Evidence, so that a check can use every member of it."""

    table: Table  # The rows that were trained on.
    labels: pd.Index | None = None  # The index of the DataFrame that they came from.
    frames: Frames = field(default_factory=dict)  # What stands in for the sources that they were made of.
    current: Experiment | None = None  # Has the passwords of the other sources.
    predictions: Callable[[], list[pd.DataFrame]] | None = None  # The out-of-fold ones, if they are stored.


def import_check(path: str, experiment: Experiment) -> OwnCheck:
    """Return the function that one of the experiment's `checks` names."""
    try:
        function = import_object(path, experiment.code)
    except InputError as error:
        raise InputError(redacted(f"checks: {error}")) from None
    try:
        inspect.signature(function).bind("the result")
    except (TypeError, ValueError):
        raise InputError(
            f"checks: {shown_path(path)} must be a function that takes one argument, the result."
        ) from None
    return function


def require_own_checks(experiment: Experiment) -> None:
    """Refuse a check that cannot be imported or called, so that no model is trained in vain."""
    for path in experiment.checks:
        import_check(path, experiment)


def with_own_checks(judged: result.Result, data: TrainingData) -> result.Result:
    """Return the result with the findings of the user's checks after foldwise's own."""
    evidence = judged.evidence
    experiment = evidence.experiment
    if not experiment.checks:
        return judged
    shown = Result(
        evidence,
        dict(judged.findings),
        cache(data.predictions or partial(out_of_fold.on_table, evidence, data.table)),
        data.labels,
        history=lambda: nullcontext(data.table),
        tables=TableSources.of(evidence).moved_to(data.current).given(data.frames),
    )
    shown.interpretation  # noqa: B018  (made now, so that the copies share what it works out)
    findings = dict(judged.findings)
    for name, path in own_checks(experiment).items():
        # Each gets a copy, so that one which edits its DataFrames misleads no other.
        finding = _finding(import_check(path, experiment), copy.copy(shown))
        if finding.status is Status.FAIL and not finding.crashed:
            finding = replace(finding, waived=experiment.waive.get(name))
        findings[name] = finding
    return replace(judged, findings=findings)


def _finding(check: OwnCheck, shown: Result) -> Finding:
    try:
        # Standard output may be a JSON document, which a `print` would spoil.
        with redirect_stdout(sys.stderr):
            answer = check(shown)
    except (Exception, SystemExit) as error:
        return _crashed(f"It raised {described(error)}.")
    if not isinstance(answer, OwnFinding):
        what = "None" if answer is None else f"a value of type {type(answer).__name__}"
        return _crashed(f"It returned {what}, and must return foldwise.Finding(status, message).")
    return Finding(answer.status, redacted(answer.message), answer.value)


def _crashed(what_happened: str) -> Finding:
    message = f"{redacted(what_happened)} It judged nothing, so no waiver covers it. Mend the check."
    return Finding(Status.FAIL, message, crashed=True)
