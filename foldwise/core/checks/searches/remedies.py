"""Remedies that several checks offer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.checks.searches.sampling import some_rows
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import flags, listing

TAKING_LOGS = "--param target_transform=log"
MOST_TERMS_FOR_A_TRIAL = 300
# Twice the log-likelihood ratio, and the same for each row, from which the logarithm is clearly better.
CLEARLY, PER_ROW = 10, 0.05


def leaving_out(evidence: Evidence, columns: Sequence[str]) -> tuple[str, str | None]:
    """A clause that says how to leave these features out, and the flags in it."""
    if set(columns) >= set(evidence.model.features.columns):
        return "use other columns", None
    if evidence.experiment.features:  # A column cannot be both listed and excluded.
        return f"take {listing(columns)} out of `features` (--feature)", None
    remedy = flags("--exclude", columns)
    return f"use {remedy}", remedy


def filtering(evidence: Evidence, select: str, condition: str = "") -> str:
    """The flag for a query that picks among the rows of the experiment's own query."""
    inner = (evidence.experiment.query or "").strip().rstrip(";")
    source = f"({inner}{chr(10) if '--' in inner else ''})" if inner else "source"
    return flags("--query", [f"SELECT {select} FROM {source} {condition}".strip()])


def sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Logged:
    """Least squares of the target's logarithm on the model's terms."""

    fitted: np.ndarray
    residuals: np.ndarray
    gain: float  # The share of the squared error that it removes, in the units of the Box-Cox likelihood.


def logged(evidence: Evidence) -> Logged | None:
    """None unless the target can be logged, and that fits clearly better."""
    features, y = evidence.model.features, evidence.sample.outcomes.y
    if features.classes or features.log_target or y.min() <= 0:
        return None
    rows = evidence.sampled_rows[some_rows(evidence, 2_000)]
    if evidence.n_terms > min(MOST_TERMS_FOR_A_TRIAL, len(rows) / 2):
        return None
    logs = np.log(rows.y)
    X, Y = evidence.model.encoding.apply(rows), np.column_stack([rows.y / np.exp(logs.mean()), logs])
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    fitted = X @ np.linalg.lstsq(X, Y)[0]
    before, after = np.square(Y - fitted).sum(axis=0)
    if before <= after * np.exp(max(CLEARLY / len(rows), PER_ROW)):
        return None
    return Logged(fitted[:, 1], (Y - fitted)[:, 1], float(1 - after / before))
