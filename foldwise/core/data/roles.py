"""Which part each column plays in an experiment."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from foldwise.core.data.column_uses import NEARLY_ALL, is_text, words_of_name
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.table import Column, Profile

RoleName = Literal["feature", "target", "id", "group", "time", "series", "weight", "exposure", "ignored"]

# In a table this short, 1, 2, 3, ... is as likely a dose or a year of study as a row number.
MOST_ROWS_IN_A_TINY_TABLE = 20

ID_WORDS = frozenset({"id", "uuid", "guid", "key", "pk", "rowid", "rownames", "rownum"})
ID_LAST_WORDS = frozenset({"no", "nr", "num", "number", "nummer", "code", "ref", "#"})
UNNAMED = re.compile(r"column_\d+|unnamed: \d+")
ID_NAMES = re.compile(rf"{UNNAMED.pattern}|index|idx|row|(cust(omer)?|user|order|patient|record)id")

# Keys that cannot name the same column. A time, weight or exposure may be a feature, and an id the group.
EXCLUSIVE_KEYS = (
    *(("target", key) for key in ("features", "exclude", "id", "group", "time", "weight", "exposure")),
    *(("features", key) for key in ("exclude", "id", "group")),
    ("target", "protected"),
    ("weight", "exposure"),
    *(("series", key) for key in ("target", "time", "known", "features")),
    *(("known", key) for key in ("target", "time", "exclude")),
)


@dataclass(frozen=True)
class Role:
    """The part that a column plays in an experiment, with the reason where one is worth reporting."""

    name: RoleName
    reason: str | None = None

    @property
    def is_offered(self) -> bool:
        """Return whether the column is a feature, or was a candidate that the model did not keep."""
        return self.name == "feature" or self == NOT_KEPT

    @property
    def is_protected(self) -> bool:
        """Return whether the column is kept from the model by `protected`."""
        return self in (PROTECTED, MADE_FROM_PROTECTED)


PROTECTED = Role("ignored", "protected")
MADE_FROM_PROTECTED = Role("ignored", "made from a protected column")
# This is the role of a feature from a keyed table that the model was offered, and did without.
NOT_KEPT = Role("ignored", "adds too little to the features that were kept")


def name_key(name: str) -> str:
    """Return a name with its case, spacing and Unicode form normalised, for comparing spellings."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matching_names(name: str, names: Collection[str]) -> list[str]:
    """Return the names that `name` could mean: itself if it is among them, else its other spellings."""
    for exact in (name, name.strip()):
        if exact in names:
            return [exact]
    key = name_key(name)
    return [other for other in names if name_key(other) == key]


def find_column(name: str, names: Collection[str], *, key: str, origin: str) -> str:
    """Return the one column that `name` means, or raise an InputError if there are none or several.

    `key` is the experiment's setting that gave the name, and `origin` names the table, both for the
    message.
    """
    matching = matching_names(name, names)
    if not matching:
        is_list = "," in name and all(matching_names(part, names) for part in name.split(","))
        hint = "Repeat the flag for each column, or use a YAML list." if is_list else suggestion(name, names)
        raise InputError(f"{origin}: there is no column {name!r}, named in {key}. {hint}")
    if len(matching) > 1:
        listed = " or ".join(map(repr, matching))
        raise InputError(f"{origin}: {name!r}, named in {key}, could be {listed}. Spell it exactly.")
    return matching[0]


def named_like_an_id(name: str) -> bool:
    """Return whether a name suggests an identifier.

    `customerID`, `order_no` and a column with no name do. `paid` and `number of rooms` do not.
    """
    words = words_of_name(name)
    last = words[-1] if words else ""
    return last in ID_WORDS | ID_LAST_WORDS or words[:1] == ["id"] or bool(ID_NAMES.fullmatch(name_key(name)))


def resolve_columns(experiment: Experiment, profile: Profile) -> Experiment:
    """Return the experiment with every column that it names spelt as the table spells it.

    Raise an InputError if a column is named in two settings that exclude each other.
    """
    names = profile.by_name

    def found(key: str, given: Iterable[str | None]) -> tuple[str, ...]:
        spelt = (
            find_column(name, names, key=key, origin=profile.origin) for name in given if name is not None
        )
        return tuple(dict.fromkeys(spelt))

    lists = {
        key: found(key, getattr(experiment, key))
        for key in ("features", "exclude", "id", "slices", "protected", "series", "known")
    }
    singles = {
        key: found(key, [getattr(experiment, key)])
        for key in ("target", "group", "time", "weight", "exposure")
    }
    named = lists | singles
    for first, second in EXCLUSIVE_KEYS:
        both = [name for name in named[first] if name in named[second]]
        if both:
            raise InputError(
                f"{profile.origin}: the column {both[0]!r} is named in both {first} and {second}. "
                "Take it out of one of them."
            )
    return experiment.model_copy(update=lists | {key: one[0] for key, one in singles.items() if one})


def assign_roles(experiment: Experiment, profile: Profile, *, any_column: bool = False) -> dict[str, Role]:
    """Return a role for each column of the table, in the table's order, for a resolved experiment.

    `any_column` is for a model that learns from dates and text too.
    """
    named: dict[str | None, Role] = {
        **dict.fromkeys(experiment.exclude, Role("ignored", "listed in exclude")),
        **dict.fromkeys(experiment.protected, PROTECTED),
        experiment.weight: Role("weight"),
        experiment.exposure: Role("exposure"),
        **dict.fromkeys(experiment.features, Role("feature")),
        **dict.fromkeys(experiment.id, Role("id")),
        experiment.group: Role("group"),
        experiment.time: Role("feature" if experiment.time in experiment.features else "time"),
        experiment.target: Role("target"),
    }
    roles = {
        column.name: named.get(column.name) or _unnamed_role(column, experiment, profile.n_rows, any_column)
        for column in profile.columns
    }
    if Role("feature") not in roles.values():
        counters = [column.name for column in profile.columns if column.counter and column.name not in named]
        roles |= dict.fromkeys(counters[-1:], Role("feature"))
    for column in profile.columns:
        if column.error_if_used and roles[column.name].name in (
            "feature",
            "target",
            "time",
            "weight",
            "exposure",
        ):
            raise InputError(column.error_if_used)
    return roles


def _unnamed_role(column: Column, experiment: Experiment, n_rows: int, any_column: bool) -> Role:
    """Return the role of a column that the experiment does not name."""
    is_prose = any_column and is_text(column) and not named_like_an_id(column.name)
    why = why_an_identifier(column, n_rows, experiment)
    if why and not is_prose:
        return Role("id", why)
    if column.comes_from(experiment.protected):
        return MADE_FROM_PROTECTED
    if experiment.features:
        return Role("ignored", "not listed in features")
    why = _why_unusable(column, n_rows, any_column)
    if why:
        return Role("ignored", why)
    return Role("feature")


def why_an_identifier(column: Column, n_rows: int, experiment: Experiment) -> str | None:
    """Return the reason to take the column for an identifier, or None if there is none."""
    if column.counter and n_rows > MOST_ROWS_IN_A_TINY_TABLE and column.name not in experiment.kinds:
        return "a row counter"
    filled = n_rows - column.missing
    if column.distinct < max(filled, 2) or column.missing > filled or column.kind == "date":
        return None
    if named_like_an_id(column.name) and (column.whole or column.kind != "numeric"):
        return "named like an id, and never repeats"
    if column.kind == "text" and not column.spaces and not column.emails:
        return "text that never repeats"
    return None


def _why_unusable(column: Column, n_rows: int, any_column: bool) -> str | None:
    """Return the reason that the column cannot be a feature, or None if it can."""
    filled = n_rows - column.missing
    if not filled:
        return "every cell is blank"
    # A tick box is exported as one word or nothing, and so has two levels.
    if column.distinct == 1 and not (column.missing and filled > 1 and column.kind == "category"):
        return "constant"
    if column.only_rounding:
        return "varies only by rounding error"
    if UNNAMED.fullmatch(name_key(column.name)) and column.missing > NEARLY_ALL * n_rows:
        return "has no name and hardly any values"
    if column.emails:
        return "e-mail addresses"
    if any_column and (is_text(column) or column.kind == "date"):
        return None
    if column.kind == "text":
        return "free text"
    if column.kind == "date":
        return "a date: give it as --time, or list it with the other features"
    if column.kind == "category" and column.distinct > max(NEARLY_ALL * filled, MOST_ROWS_IN_A_TINY_TABLE):
        return "nearly every row has a value of its own"
    return None
