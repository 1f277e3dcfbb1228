"""The Evidence's sample as a table of its own, to fit again under another experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from foldwise.core.data.clocks import is_offset_column, offset_columns
from foldwise.core.data.column_uses import is_text
from foldwise.core.data.roles import assign_roles
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import spec_of
from foldwise.core.table import Column, Profile
from foldwise.core.training.plan import learns_from_time, selectable_features
from foldwise.core.training.study import Study, prepare


@dataclass(frozen=True)
class SampleTable:
    """A Table that holds rows of the sample in memory."""

    frame: pd.DataFrame
    profile: Profile

    @classmethod
    def of(cls, evidence: Evidence, frame: pd.DataFrame) -> "SampleTable":
        """Return a table of `frame`, which holds rows of the sample and may have new columns of numbers."""
        frame = frame[[name for name in frame if not is_offset_column(name)]]
        known = evidence.data.profile.by_name
        blanks = frame.isna().sum()
        columns = []
        for name, count in zip(frame.columns, blanks, strict=True):
            column = known.get(name) or Column(name, "numeric", 0, frame[name].nunique())
            if is_text(column):  # Whether whole texts repeat is judged against the rows that there are.
                column = replace(column, kind="text", distinct=frame[name].nunique())
            columns.append(replace(column, missing=int(count)))
        profile = replace(
            evidence.data.profile, n_rows=len(frame), columns=tuple(columns), notes=(), test=None
        )
        # The times keep their zones, whichever columns the caller has picked.
        frame = frame.assign(**{name: evidence.sample.frame[name] for name in offset_columns(columns)})
        return cls(frame.reset_index(drop=True), profile)

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        yield self.frame[list(columns)]


def on_the_sample(evidence: Evidence, experiment: Experiment, frame: pd.DataFrame) -> Study:
    """Return a Study of this experiment on `frame`, which holds rows of the sample.

    The roles and the positive class are those of the whole table, since a sample might decide them otherwise.
    """
    model = evidence.model
    added = [name for name in frame if name not in evidence.data.roles and not is_offset_column(name)]
    pinned = {"features": experiment.features or [*_features(evidence, experiment), *added]}
    if len(model.features.classes) == 2:
        pinned["positive"] = model.features.classes[1]  # type: ignore[assignment]
    study = prepare(SampleTable.of(evidence, frame), experiment.changed(**pinned), is_trial=True)
    selectable = selectable_features(
        experiment, study.spec, evidence.data.profile, study.plan.features.columns
    )
    study.plan = replace(study.plan, experiment=experiment, selectable=selectable)
    return study


def _features(evidence: Evidence, experiment: Experiment) -> list[str]:
    """Return the columns of the Evidence's table that this experiment would learn from."""
    spec = spec_of(experiment)
    if spec.takes_dates_and_text == spec_of(evidence.experiment).takes_dates_and_text:
        roles = evidence.data.roles
    else:
        roles = assign_roles(experiment, evidence.data.profile, any_column=spec.takes_dates_and_text)
    unused = {*experiment.exclude, experiment.group, experiment.time}
    names = [name for name, role in roles.items() if role.is_offered and name not in unused]
    if spec.any_column and learns_from_time(experiment, evidence.data.profile, names):
        names.append(str(experiment.time))
    return names
