"""The Evidence's sample as a table of its own, to fit again under another experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment
from foldwise.core.table import Column, Profile
from foldwise.core.training.study import Study, prepare


@dataclass(frozen=True)
class SampleTable:
    frame: pd.DataFrame
    profile: Profile

    @classmethod
    def of(cls, evidence: Evidence, frame: pd.DataFrame) -> "SampleTable":
        """`frame` holds rows of the sample, and may have new columns of numbers."""
        known, blanks = evidence.profile.by_name, frame.isna().sum()
        columns = tuple(
            replace(known.get(name) or Column(name, "numeric", 0, frame[name].nunique()), missing=int(count))
            for name, count in zip(frame.columns, blanks, strict=True)
        )
        profile = replace(evidence.profile, n_rows=len(frame), columns=columns, notes=())
        return cls(frame.reset_index(drop=True), profile)

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        yield self.frame[list(columns)]


def on_the_sample(evidence: Evidence, experiment: Experiment, frame: pd.DataFrame) -> Study:
    """Roles and the positive class are those of the whole table, which a sample might decide otherwise."""
    model, added = evidence.model, [name for name in frame if name not in evidence.roles]
    unused = {*experiment.exclude, experiment.group}
    features = [name for name, role in evidence.roles.items() if role.name == "feature"]
    inherited = [name for name in (*features, *added) if name not in unused]
    pinned = {"features": experiment.features or inherited}
    if len(model.features.classes) == 2:
        pinned["positive"] = model.features.classes[1]  # type: ignore[assignment]
    study = prepare(SampleTable.of(evidence, frame), experiment.changed(**pinned))
    study.plan = replace(study.plan, experiment=experiment)
    return study
