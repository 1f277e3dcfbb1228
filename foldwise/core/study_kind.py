"""The kinds of study. `Experiment.study_kind` chooses one, and all other code follows that choice.

A kind's facts are the fields here. What it does differently in a layer is its entry in that layer's table,
and docs/architecture.md lists the tables.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from foldwise.core.errors import InputError

Use = Literal["predict", "forecast", "export", "compare"]


@dataclass(frozen=True, eq=False)
class StudyKind:
    """What a row of the source is to the model, and so how the model is trained, judged, shown and used."""

    name: str
    # Why it cannot be put to each use that it lacks. `{name}` stands for the experiment's name.
    refusals: Mapping[Use, str]
    # Whether the model is fitted to the source's own rows and columns. Only then can its held-out
    # predictions be told by those columns, or be set beside the source's rows.
    fits_source_rows: bool = True
    # Whether it predicts from its training source, and so needs no other table to score.
    predicts_from_source: bool = False
    # Whether times with a zone are read by their own clock, and not moved to UTC.
    keeps_local_clock: bool = False
    # The name of the kind's own rule set. Without one, the experiment's `rules` chooses.
    rules: str | None = None

    def offers(self, use: Use) -> bool:
        return use not in self.refusals

    def require(self, use: Use, experiment_name: str) -> None:
        """Raise an InputError for a use that this kind of study lacks."""
        if not self.offers(use):
            raise InputError(self.refusals[use].format(name=experiment_name))


ROWS = StudyKind(
    name="rows",
    refusals={
        "forecast": (
            "{name} has no `horizon`, so it does not forecast. Score rows with `predict`, or train it "
            "again with --time and --horizon."
        ),
    },
)
FORECAST = StudyKind(
    name="forecast",
    refusals={
        "predict": (
            "{name} is a forecast, so it predicts future periods and not a table's rows. Use "
            "`foldwise forecast`, or result.forecast() in Python."
        ),
        "export": (
            "{name} is a forecast, which rests on each series' history and cannot be exported. "
            "Use `foldwise forecast`."
        ),
        "compare": "`compare` does not rank forecasts. To pick one by its backtest, use --model auto.",
    },
    fits_source_rows=False,
    predicts_from_source=True,
    keeps_local_clock=True,
    rules="forecast",
)

STUDY_KINDS = (ROWS, FORECAST)
