"""The one description of an experiment, shared by the file, the flags, the Python call and Dagster."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from foldwise.core.config import Keys, Text, TextList
from foldwise.core.span import Moment, Span, SpanText
from foldwise.core.study_kind import FORECAST, ROWS, StudyKind
from foldwise.core.user_code.estimators import keys_for_estimator, shown_name
from foldwise.core.user_code.importing import folder_of, function_reference
from foldwise.core.user_code.objects import is_held

Kind = Literal["numeric", "category", "text", "date"]

# A name becomes a folder, a Dagster asset key and part of an MLflow URI.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")
# A table's name is also written in SQL.
TABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")
# The `source` of an experiment whose table was handed over in Python.
DATAFRAME = "the DataFrame"
# The time column of the rows that `label` builds.
CUTOFF_TIME = "cutoff_time"
# These say when to act, when not to, and whom to tell what. They change nothing that is learned.
OPERATING_KEYS = {
    "schedule",
    "timezone",
    "watch",
    "score",
    "outcomes",
    "expect",
    "webhook",
    "promotion",
    "about",
}


class ReadOptions(Keys):
    """Settles what a source leaves ambiguous."""

    sheet: Text | None = None
    table: Text | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None  # 0 for a table with no header.
    day_first: bool | None = None
    blanks: TextList = ()
    first_year: TextList | None = None  # Each entry is YEAR or COLUMN=YEAR: where two-digit years start.

    @field_validator("first_year")
    @classmethod
    def _are_years(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            if not re.fullmatch(r"(.+=)?[12][0-9]{3}", entry):
                raise ValueError(f"write {entry!r} as a year of four digits, such as 1930 or birth=1930")
        return entries

    def amended_by(self, other: "ReadOptions") -> "ReadOptions":
        """Return these options with those that `other` sets. Its blanks are added to these."""
        blanks = tuple(dict.fromkeys([*self.blanks, *other.blanks]))
        return self.model_copy(update=other.model_dump(exclude_defaults=True) | {"blanks": blanks})


class Limits(Keys):
    """Where one check turns to WARN and to FAIL. A limit left out keeps its default."""

    warn: Annotated[float, Field(allow_inf_nan=False)] | None = None
    fail: Annotated[float, Field(allow_inf_nan=False)] | None = None


class Costs(Keys):
    """What each kind of wrong call costs, in any one unit. A right call costs nothing."""

    false_positive: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    false_negative: Annotated[float, Field(gt=0, allow_inf_nan=False)]

    def of(self, false_alarms: Any, misses: Any) -> Any:
        """Return the total cost of so many false positives and false negatives, as numbers or arrays."""
        return self.false_positive * false_alarms + self.false_negative * misses


class Scoring(Keys):
    """A table that the champion scores, and where the scores go.

    A forecast's is its future, if any. Without one, a label's active entities are scored.
    """

    source: str = ""
    out: str
    table: Text | None = None  # Where `out` is a database.
    read: ReadOptions = ReadOptions()


class Monitoring(Keys):
    """Where the outcomes of logged predictions are found, and what a fall in performance is and does."""

    source: str | None = None  # By default the training source.
    read: ReadOptions = ReadOptions()
    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1  # As a share of the loss.
    retrain: bool = False


def _period_as_span(given: Any) -> Span:
    """Return the span that a table's `period` names, which is zero for an instant. Or raise a ValueError."""
    words = {"instant": "0", "day": "1 day", "week": "1 week", "month": "1 month"}
    words |= {"quarter": "3 months", "year": "1 year"}
    with suppress(ValueError):
        span = Span.parse(words.get(str(given).strip().lower(), given))
        if span.is_multiple_of(Span(1, "day")):
            return span
    raise ValueError(f"write one of {', '.join(words)}, or whole days, weeks or months, such as 2 weeks")


class FurtherTable(Keys):
    """A table beside the source. A `query` can name it, and with a `key` its rows become features."""

    source: str
    read: ReadOptions = ReadOptions()
    kinds: dict[Text, Kind] = Field(default_factory=dict)
    query: str | None = None  # Over its own rows as `source`, and over the other tables.
    key: Text | None = None  # The column that holds the experiment's `id`.
    time: Text | None = None
    # What each time stands for. By default the times show it. It is left out of digests while it is unset.
    period: Annotated[SpanText, BeforeValidator(_period_as_span)] | None = Field(
        None, exclude_if=lambda period: period is None
    )

    @property
    def definition(self) -> tuple[str | Span | None, ...]:
        """The keys that decide which rows the table has, and what they stand for."""
        return (self.query, self.key, self.time, self.period)


class Label(Keys):
    """How the rows and the target are built from a table of events."""

    table: Text
    value: Annotated[str, Field(pattern=r"\S")]  # An SQL aggregate over an entity's rows in the window.
    within: SpanText
    every: SpanText | None = None  # By default `within`.
    active: SpanText | None = None  # By default all the time before the cutoff.

    @field_validator("within", "every", "active")
    @classmethod
    def _has_a_length(cls, span: SpanText) -> SpanText:
        if not span.count:
            raise ValueError("give a span above zero, such as 90 days")
        return span


def _label_as_text(label: Any) -> Any:
    """Return a label that was given as a number or a boolean as text, and any other as it is."""
    return str(label) if isinstance(label, bool | int | float) else label


class Experiment(Keys):
    """What to learn from which table, and how to judge it. docs/experiments.md explains each key."""

    name: Text
    source: str
    query: str | None = None
    tables: dict[str, FurtherTable] = Field(default_factory=dict)
    label: Label | None = None
    as_of: Moment | None = None
    target: Text | None = None
    features: TextList = ()
    exclude: TextList = ()
    id: TextList = ()
    group: Text | None = None
    time: Text | None = None
    gap: SpanText | None = None
    horizon: Annotated[int, Field(ge=1, le=1000)] | None = None
    series: TextList = ()
    known: TextList = ()
    period: Literal["day", "week", "month"] | None = None
    holidays: Text | None = None
    weight: Text | None = None
    exposure: Text | None = None
    model: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    positive: Annotated[str, BeforeValidator(_label_as_text)] | None = None
    reference: dict[Text, Annotated[str, BeforeValidator(_label_as_text)]] = Field(default_factory=dict)
    missing: Literal["fill", "drop"] = "fill"
    folds: Annotated[int, Field(ge=2, le=1000)] = 5
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    rules: Literal["scaled", "classic"] = "scaled"
    thresholds: dict[str, Limits] = Field(default_factory=dict)
    waive: dict[str, Annotated[str, Field(pattern=r"\S")]] = Field(default_factory=dict)
    checks: TextList = ()
    code: TextList = ()  # The folders that hold the user's modules.
    code_digests: dict[str, str] = Field(default_factory=dict)  # Recorded as training begins, by module.
    cutoff: Annotated[float, Field(gt=0, lt=1)] | Literal["auto"] = 0.5
    metric: str | None = None
    costs: Costs | None = None
    slices: TextList = ()
    protected: TextList = ()
    test: Annotated[str, Field(pattern=r"\S")] | None = None  # An SQL condition.
    read: ReadOptions = ReadOptions()
    kinds: dict[Text, Kind] = Field(default_factory=dict)
    schedule: str | None = None
    timezone: str = "UTC"
    watch: bool = False
    score: Scoring | None = None
    outcomes: Monitoring | None = None
    expect: dict[Text, Annotated[str, Field(pattern=r"\S")]] = Field(default_factory=dict)
    webhook: str | None = None
    # Left out, it is `auto`, unless an earlier version of this name asked for approval.
    promotion: Literal["auto", "approve"] | None = None
    about: dict[Text, Text] = Field(default_factory=dict)  # By heading.

    @model_validator(mode="before")
    @classmethod
    def _times_a_label_by_its_cutoffs(cls, keys: Any) -> Any:
        """Make the cutoff column the default `time` of an experiment that has a `label`."""
        if isinstance(keys, Mapping) and keys.get("label") and not keys.get("time"):
            return {**keys, "time": CUTOFF_TIME}
        return keys

    @model_validator(mode="before")
    @classmethod
    def _name_functions(cls, keys: Any) -> Any:
        """Put text in the place of each check that is given as a function, and note its module's folder."""
        given = keys.get("checks") if isinstance(keys, Mapping) else None
        checks = list(given) if isinstance(given, list | tuple) else [given]
        if not any(map(callable, checks)):
            return keys
        code = keys.get("code") or []
        folders = list(code) if isinstance(code, list | tuple) else [code]
        for place, check in enumerate(checks):
            if callable(check):
                checks[place] = function_reference(check)
                folders += [] if is_held(checks[place]) else folder_of(check.__module__)
        return {**keys, "checks": checks, "code": folders}

    @field_validator("checks")
    @classmethod
    def _once_each(cls, checks: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(checks))

    @field_validator("code", mode="before")
    @classmethod
    def _spell_folders(cls, folders: Any) -> Any:
        folders = folders if isinstance(folders, list | tuple) else [folders]
        return [str(folder) if isinstance(folder, PurePath) else folder for folder in folders]

    @model_validator(mode="before")
    @classmethod
    def _name_an_estimator(cls, keys: Any) -> Any:
        """Replace an estimator object or class by its name, and add its arguments to `params`."""
        model = keys.get("model") if isinstance(keys, Mapping) else None
        if not (callable(model) or hasattr(model, "fit")):
            return keys
        name, arguments = keys_for_estimator(model)
        params = keys.get("params") or {}
        return {
            **keys,
            "model": name,
            "params": {**arguments, **params} if isinstance(params, Mapping) else params,
        }

    @field_validator("name")
    @classmethod
    def _is_a_plain_name(cls, name: str) -> str:
        if not NAME.fullmatch(name):
            raise ValueError("use at most 100 letters, digits, underscores and hyphens")
        return name

    @field_validator("tables")
    @classmethod
    def _have_sql_names(cls, tables: dict[str, FurtherTable]) -> dict[str, FurtherTable]:
        taken = {"source": "the experiment's own table"}
        for name in tables:
            if not TABLE_NAME.fullmatch(name):
                raise ValueError(
                    "name each table with at most 63 letters, digits and underscores, and no digit first"
                )
            if name.lower() in taken:
                raise ValueError(f"in SQL, {name!r} already names {taken[name.lower()]}. Choose another name")
            taken[name.lower()] = f"the table {name!r}"
        return tables

    @field_validator("params")
    @classmethod
    def _spell_infinity(cls, params: dict[str, Any]) -> dict[str, Any]:
        """Return `params` with plain lists, and with infinity as "inf".

        JSON has no infinity, and would store `C: .inf` as null.
        """

        def spelt(value: Any) -> Any:
            value = value.tolist() if hasattr(value, "tolist") else value
            if isinstance(value, list | tuple | range):
                return [spelt(item) for item in value]
            return "inf" if value == float("inf") else value

        return {name: spelt(value) for name, value in params.items()}

    @model_validator(mode="after")
    def _has_rows_to_score(self) -> Self:
        if self.score and not (self.score.source or self.predicts_from_source):
            raise ValueError("`score` needs a `source`: the table to score")
        return self

    @property
    def model_name(self) -> str:
        """The model as it is shown: one of ours, an import path, or the class of an object."""
        return shown_name(self.model)

    @property
    def study_kind(self) -> StudyKind:
        """The kind of study that these keys ask for. Nothing else tells the kinds apart."""
        return FORECAST if self.horizon else ROWS

    @property
    def predicts_from_source(self) -> bool:
        """Whether its own sources say what there is to predict, so that it needs no table to score."""
        return self.study_kind.predicts_from_source or self.label is not None

    @property
    def scoring(self) -> Scoring | None:
        """What is scored after each training, if anything.

        Without `score`, an experiment that retrains by itself and needs no table to score still logs its
        predictions.
        """
        is_unattended = self.predicts_from_source and (self.schedule or self.watch)
        return self.score or (Scoring(out="") if is_unattended else None)

    @property
    def sources(self) -> tuple[str, ...]:
        """The experiment's own source, and then that of each further table."""
        return (self.source, *(table.source for table in self.tables.values()))

    @property
    def definition(self) -> tuple[Any, ...]:
        """The keys that decide which rows and columns are made of the sources."""
        return (self.query, self.label, {name: table.definition for name, table in self.tables.items()})

    def differing(self, other: "Experiment", keys: Iterable[str]) -> list[str]:
        """Return those of these keys for which the other experiment has another value."""
        return [key for key in keys if getattr(self, key) != getattr(other, key)]

    def changed(self, **keys: Any) -> "Experiment":
        """Return a validated copy with other values for these keys."""
        return Experiment.parse(self.model_dump() | keys)


def plain_name(text: str) -> str:
    """Return `text` as a valid name, with each run of characters that a name cannot hold as `_`."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:100] or "experiment"


def default_name(stem: str, keys: Mapping[str, Any]) -> str:
    """Return the name of an experiment that has no file: `<table stem>_<target or model>`."""
    return plain_name(f"{stem}_{str(keys.get('target') or keys.get('model') or '').strip()}")
