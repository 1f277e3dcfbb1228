"""Applies each remedy as a user would, and measures what it did by other code than that which chose it."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import foldwise
from foldwise.cli.request import parse_request
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.finding import Finding
from foldwise.core.result import Result
from foldwise.report.commands import command_for

FIRED = ("WARN", "FAIL")
# The point of their remedies is a lower, truer score.
TRUER = ("leakage", "duplicates")
# A rise in the loss is beyond noise when it passes both: standard errors, and a share of the loss.
STANDARD_ERRORS, LEAST_RISE = 2, 0.005
SAYS_WHY = re.compile(r"\bno (remedy|setting|change)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Applied:
    problem: str
    check: str
    flags: str | None
    same_flags: bool
    error: str | None = None
    clears: bool = False
    rise: float = np.nan  # In the held-out loss, as a share of it.
    no_worse: bool = False

    @property
    def faults(self) -> list[str]:
        if self.error:
            return [f"does not run: {self.error}"]
        met = {
            "has other flags": self.same_flags,
            "leaves the finding": self.clears,
            "is worse": self.no_worse,
        }
        return [fault for fault, holds in met.items() if not holds]


def advice_of(finding: Finding) -> str:
    if finding.change or finding.rows:
        return "a remedy" if finding.change else "rows"
    return "words on why it has neither" if SAYS_WHY.search(finding.message) else "NOTHING"


def apply_all(
    problem: str, table: pd.DataFrame, keys: Mapping[str, Any], before: Result
) -> Iterator[Applied]:
    for check, finding in before.findings.items():
        if not finding.change:
            continue
        known = problem, check, finding.remedy, _flags_agree(before, finding)
        try:
            after = foldwise.evaluate(table, **{**keys, **finding.change})
        except foldwise.InputError as error:
            yield Applied(*known, error=str(error))
            continue
        rise, noise = _rise(before.evidence, after.evidence)
        no_worse = check in TRUER or rise <= max(STANDARD_ERRORS * noise, LEAST_RISE)
        yield Applied(*known, None, after.findings[check].status not in FIRED, rise, no_worse)


def summarize(applied: Sequence[Applied]) -> None:
    for each in applied:
        if each.faults:
            print(f"  {each.problem}, {each.check}: {each.flags} {', '.join(each.faults)} ({each.rise:+.1%})")
    for label, holds in {
        "run": [not each.error for each in applied],
        "have flags that give the same experiment": [each.same_flags for each in applied],
        "clear their finding": [each.clears for each in applied],
        f"are no worse beyond noise ({' and '.join(TRUER)} aside)": [
            each.no_worse for each in applied if each.check not in TRUER
        ],
        "do all of that": [not each.faults for each in applied],
    }.items():
        print(f"Remedies that {label}: {sum(holds)} of {len(holds)}")


def _flags_agree(result: Result, finding: Finding) -> bool:
    experiment = result.evidence.experiment.changed(source=str(Path("table.csv").absolute()))
    words = shlex.split(f"{command_for(experiment)} {finding.remedy or ''}")[2:]
    return parse_request(words).experiment() == experiment.changed(**finding.change)


def _rise(old: Evidence, new: Evidence) -> tuple[float, float]:
    """With its standard error, in the first model's own loss, on the rows that both hold out."""
    if not old.task.has_target:
        metric = old.metrics.judged
        return 1 - new.judged_metrics[metric] / old.judged_metrics[metric], 0.0
    # A remedy may drop rows, so they are paired by their cells.
    frames = old.sample.frame, new.sample.frame
    names = [
        name for name in frames[0] if name in frames[1] and frames[0][name].dtype == frames[1][name].dtype
    ]
    pairs = _held_out(old, names).merge(_held_out(new, names), on=["cells", "copy"])
    ours, theirs = pairs["place_x"].to_numpy(), pairs["place_y"].to_numpy()
    family, y, output = old.model.family, old.sample.outcomes.y[ours], np.asarray(new.sample.held_out)[theirs]
    if old.task.has_classes:
        places = pd.Index(new.model.features.classes).get_indexer(list(old.model.features.classes))
        output = np.where(places >= 0, output[:, places], 0.0)
    else:
        output = old.model.family.response(new.model.family.mean(output))
    weights = family.row_weights(y)
    before, after = (
        family.losses(y, each) * (1 if weights is None else weights)
        for each in (np.asarray(old.sample.held_out)[ours], output)
    )
    change = (after - before) / before.mean()
    return float(change.mean()), float(change.std(ddof=1) / np.sqrt(len(change)))


def _held_out(evidence: Evidence, names: Sequence[str]) -> pd.DataFrame:
    cells = pd.util.hash_pandas_object(evidence.sample.frame[list(names)], index=False).to_numpy()
    rows = pd.DataFrame({"cells": cells, "place": np.arange(len(cells))})
    return rows.assign(copy=rows.groupby("cells").cumcount())[evidence.sample.fold != NEVER_HELD_OUT]
