"""The kinds of study. `Experiment.study_kind` chooses one, and all other code follows that choice.

A kind's facts are the fields here. What it does differently in a layer is its entry in that layer's table,
and docs/architecture.md lists the tables.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class StudyKind:
    """What a row of the source is to the model, and so how the model is trained, judged, shown and used."""

    name: str
    # Whether the model is fitted to the source's own rows and columns. Only then can its held-out
    # predictions be told by those columns, or be set beside the source's rows.
    fits_source_rows: bool = True
    # The name of the kind's own rule set. Without one, the experiment's `rules` chooses.
    rules: str | None = None


ROWS = StudyKind("rows")
FORECAST = StudyKind("forecast", fits_source_rows=False, rules="forecast")

STUDY_KINDS = (ROWS, FORECAST)
