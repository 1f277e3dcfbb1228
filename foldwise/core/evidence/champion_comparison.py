"""What the Evidence keeps of how a candidate differs from the champion."""

from dataclasses import dataclass, field
from typing import Literal

from foldwise.core.evidence.coefficients import Coefficient
from foldwise.core.evidence.version_diff import VersionDiff
from foldwise.core.tasks.metric_names import oriented

HeadToHeadMethod = Literal["new rows", "refit", "old table", "own tables"]


@dataclass(frozen=True)
class Shift:
    """A column whose values or blanks are distributed otherwise than before."""

    column: str
    distance: float  # From 0 for alike to 1 for nothing in common.
    text: str  # A clause that starts with the column's name.


@dataclass(frozen=True)
class Change:
    """A difference in what the table holds or how it is read."""

    column: str | None  # None for the number of rows.
    text: str  # A clause.
    broken: bool = False  # It is a sign of a broken export.


@dataclass(frozen=True)
class MatchCounts:
    """How many rows of the candidate's sample were found in the champion's table."""

    matched: int
    unmatched: int
    relabelled: int | None  # The matched rows whose target has changed. None without a common target.


@dataclass(frozen=True)
class Drift:
    """The ways in which the candidate's table differs from the champion's."""

    changes: tuple[Change, ...]
    shifts: tuple[Shift, ...]  # The furthest apart first.
    reread: tuple[Change, ...] = ()  # Columns that differ only because foldwise now reads them better.
    # Of a forecast: the share of its total that the champion's last period had, if this table adds to it.
    unfinished_share: float | None = None
    match_counts: MatchCounts | None = None  # None for a forecast, and in a record from before it was kept.


@dataclass(frozen=True)
class ScoreSource:
    """What was found when the experiment's `score` source was read for the candidate."""

    faults: tuple[Change, ...] = ()  # What it cannot supply.
    was_read: bool = True


@dataclass(frozen=True)
class HeadToHead:
    """The scores of the two models on the same rows, which neither was trained on."""

    # "new rows": the champion itself, on rows that came after it. "refit": its experiment, on the candidate's
    # folds. "old table": the candidate's experiment on the champion's folds, as this table lacks its columns.
    # "own tables": each model's out-of-fold predictions for the rows in both tables, given `redefined`.
    method: HeadToHeadMethod
    rows: int
    metric: str  # The experiment's `metric`, or else mse, pinball, deviance or brier.
    candidate: float
    champion: float
    std_error: float  # Of the difference.
    handicap: float  # How much of the difference comes from training on a part of the table only.
    # The champion's features that `protected` keeps from the candidate. It was refitted without them.
    withheld: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()  # The features whose name stands for something else in each table.

    @property
    def difference(self) -> float:
        """The gap between the two scores, which is above zero when the candidate is the worse."""
        return oriented(self.metric, self.champion - self.candidate)


@dataclass(frozen=True)
class Migration:
    """Counts of the same rows, by their segment under the champion and then under the candidate."""

    counts: tuple[tuple[int, ...], ...]

    @property
    def rows(self) -> int:
        return sum(map(sum, self.counts))

    @property
    def moved(self) -> float:
        """The share of rows that change segment. Segments keep their numbers from version to version."""
        return 1 - sum(row[k] for k, row in enumerate(self.counts) if k < len(row)) / self.rows


@dataclass(frozen=True)
class ChampionComparison:
    """A comparison of the candidate with the champion.

    The first fields describe the champion as it was when trained.
    """

    version: int
    model: str
    rows_used: int
    metric: str
    score: float
    coefficients: tuple[Coefficient, ...]
    dropped: tuple[str, ...]  # Its features that the candidate lacks.
    leaks: tuple[str, ...]  # The columns that its `leakage` check named.
    drift: Drift | None = None
    head_to_head: HeadToHead | None = None
    why_not_compared: str | None = None  # Why the two cannot be compared.
    crashes: dict[str, str] = field(default_factory=dict)  # By the check that it was for, or "diff".
    migration: Migration | None = None  # Two segmentations have this in place of `head_to_head`.
    # The candidate's features that it did without, though its target was the same. A column that is in use
    # only because foldwise now reads it better is not among them.
    added: tuple[str, ...] = ()
    # The candidate's features of event columns that were overwritten since, each with a clause on that.
    overwritten: dict[str, str] = field(default_factory=dict)
    waivers_kept: tuple[str, ...] = ()  # The checks that both experiments waive, with the same reason.
    unloadable: str | None = None  # Why its estimator, which is the user's own, could not be loaded.
    diff: VersionDiff | None = None  # None in a record from before it was kept, or if working it out crashed.
    statuses: dict[str, str] = field(default_factory=dict)  # Of its checks.
