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
from foldwise.core.redaction import redacted
from foldwise.core.table import Frames, Table
from foldwise.core.user_code.errors import describe_error
from foldwise.core.user_code.importing import import_object
from foldwise.reading.table_sources import TableSources
from foldwise.results import out_of_fold
from foldwise.results.labels import Labels
from foldwise.results.result import Result

OwnCheck = Callable[[Result], Any]


@dataclass(frozen=True)
class TrainingData:
    """The data that a Result needs beside its Evidence, so that a user's check can use all its members."""

    table: Table  # The rows that were trained on.
    labels: Labels | None = None  # Finds the index of the DataFrame that they came from.
    frames: Frames = field(default_factory=dict)  # Tables to use in place of the sources, by name.
    current: Experiment | None = None  # Unlike the stored experiment, it has the sources' passwords.
    predictions: Callable[[], list[pd.DataFrame]] | None = None  # Loads stored out-of-fold predictions.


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
    public_result = Result(
        evidence,
        dict(judged.findings),
        cache(data.predictions or partial(out_of_fold.on_table, evidence, data.table)),
        data.labels,
        history=lambda: nullcontext(data.table),
        tables=TableSources.of(evidence).moved_to(data.current).given(data.frames),
    )
    # The interpretation is created now, so that the copies below share whatever it computes.
    public_result.interpretation  # noqa: B018
    findings = dict(judged.findings)
    for name, path in own_checks(experiment).items():
        # Each gets a copy, so that one which edits its DataFrames misleads no other.
        finding = _run_check(import_check(path, experiment), copy.copy(public_result))
        if finding.status is Status.FAIL and not finding.crashed:
            finding = replace(finding, waived=experiment.waive.get(name))
        findings[name] = finding
    return replace(judged, findings=findings)


def _run_check(check: OwnCheck, shown: Result) -> Finding:
    """Run one of the user's checks and return its finding. One that raises or returns no Finding FAILs."""
    try:
        # Standard output may be a JSON document, which a `print` would spoil.
        with redirect_stdout(sys.stderr):
            answer = check(shown)
    except (Exception, SystemExit) as error:
        return _crash_finding(f"It raised {describe_error(error)}.")
    if not isinstance(answer, OwnFinding):
        returned = "None" if answer is None else f"a value of type {type(answer).__name__}"
        return _crash_finding(f"It returned {returned}, and must return foldwise.Finding(status, message).")
    return Finding(answer.status, redacted(answer.message), answer.value)


def _crash_finding(what_happened: str) -> Finding:
    message = f"{redacted(what_happened)} A check that crashes cannot be waived. Fix the check."
    return Finding(Status.FAIL, message, crashed=True)
