"""What differs between two versions of a model. The first is called `before`, and the second `after`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from foldwise.core.evidence.explanation import Importance

# The rows that both versions predicted: the training rows of one of them, the rows that both were trained
# on, a table that the user gave, or the periods that both forecast as they were trained.
Basis = Literal["after", "before", "shared", "table", "forecasts"]
Along = Literal["levels", "number", "date", "weekday", "time of day", "time of year"]


@dataclass(frozen=True)
class Summary:
    """One of the two versions, as it was trained."""

    model: str
    rows_used: int
    fingerprint: str
    metric: str  # The one that it was judged on.
    scores: dict[str, float]  # On its own held-out rows or, without a target, on all of its rows.
    # By the columns that it protects, as `fairness` measures them on held-out rows.
    selection_ratios: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ColumnChanges:
    """The columns, and pairs of columns, in which the two versions differ."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    # Features of both that another query or reading may have given another meaning.
    redefined: tuple[str, ...]
    protected: tuple[str, ...]  # The columns that either version protects, whether features or not.
    pairs_added: tuple[tuple[str, ...], ...]  # An additive model's pairs of columns.
    pairs_removed: tuple[tuple[str, ...], ...]
    # The features that the second version's query computes from protected columns, and the first's did not.
    # Each is given with those columns.
    from_protected: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class SettingChange:
    """One setting that differs between the two versions."""

    key: str  # Nested keys are joined by dots, as in `params.alpha`.
    before: Any  # A JSON value, or None where the version has no such setting.
    after: Any


@dataclass(frozen=True)
class ImportanceChange:
    """A column's importance in both versions. A side is None if that version has none for it."""

    column: str
    before: Importance | None
    after: Importance | None


@dataclass(frozen=True)
class Curve:
    """One version's effect at the points of an `EffectChange`, with a mean of 0 over them."""

    values: tuple[float, ...]  # On the scale of the link.
    multiplies: bool  # Whether they are the logarithms of factors.
    is_stepped: bool
    is_in_a_pair: bool = False  # An additive model's pair adds to it.
    has_floor: bool = False  # The model can give a probability of 0, which is raised so that it has odds.


@dataclass(frozen=True)
class EffectChange:
    """A column's effect in both versions. A side is None if that version does not use the column."""

    name: str
    along: Along
    points: tuple[float, ...]  # Ascending, with dates as days since 1970. Empty for levels.
    levels: tuple[str, ...]
    before: Curve | None
    after: Curve | None
    classes: tuple[str, ...]  # Of a classifier: the curves are log-odds of the second against the first.
    contrast: tuple[int, int]  # The two common points between which the effect has changed most.
    size: float | None  # The root mean square of the change over the rows. None if the scales differ.
    is_reversed: bool


@dataclass(frozen=True)
class Switch:
    """Rows that had one class or segment, and have another."""

    before: str
    after: str
    rows: int


@dataclass(frozen=True)
class Flips:
    """The decisions that changed, between two classes."""

    positive: str
    negative: str
    to_positive: int
    to_negative: int


@dataclass(frozen=True)
class Movement:
    """How a numeric column of the predictions moved."""

    column: str
    mean_before: float
    mean_after: float
    mean_absolute: float
    largest: float
    correlation: float  # NaN if either side is constant.


@dataclass(frozen=True)
class GroupMoves:
    """What moved among the rows of one protected group."""

    group: str
    rows: int
    changed: int  # The rows with another class or segment or, for numbers, with another prediction.
    to_positive: int | None = None
    to_negative: int | None = None
    before: float | None = None  # The share called positive or, for a number, the mean prediction.
    after: float | None = None


@dataclass(frozen=True)
class MovedRow:
    row: int  # Counted from 1, in the table that the `Basis` names.
    ids: dict[str, str]
    before: dict[str, Any]  # By the columns that `predict` writes.
    after: dict[str, Any]


@dataclass(frozen=True)
class Moves:
    """How the two final models' predictions differ on the same rows. Counts are of rows, never weighted."""

    basis: Basis
    rows: int
    sampled_from: int | None  # The number of rows that these are a seeded sample of.
    changed: int
    switches: tuple[Switch, ...] | None  # The commonest first. None where the predictions are numbers.
    flips: Flips | None
    movements: tuple[Movement, ...]
    groups: dict[str, tuple[GroupMoves, ...]]  # By protected column.
    furthest: tuple[MovedRow, ...]  # The first of the changed rows, from the one that moved furthest.
    # Of segments: how many rows would still move if the numbers were matched as well as they can be.
    changed_if_renumbered: int | None = None


@dataclass(frozen=True)
class VersionDiff:
    """All differences between two versions: in columns, settings, effects and predictions."""

    before: Summary
    after: Summary
    columns: ColumnChanges
    settings: tuple[SettingChange, ...]
    importance: tuple[ImportanceChange, ...]  # From the largest share in either version.
    effects: tuple[EffectChange, ...]  # Reversals, then added and dropped columns, then by size.
    no_effects: str | None  # Why effects cannot be compared.
    moves: Moves | None
    no_moves: str | None  # Why predictions cannot be compared.
