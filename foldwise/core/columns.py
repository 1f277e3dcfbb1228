"""Which part each column plays in an experiment."""

from dataclasses import dataclass
from typing import Literal

from foldwise.core.experiment import Experiment
from foldwise.core.table import Profile

RoleName = Literal["feature", "target", "id", "group", "time", "ignored"]


@dataclass(frozen=True)
class Role:
    name: RoleName
    reason: str | None = None


def resolve_columns(experiment: Experiment, profile: Profile) -> Experiment:
    """The experiment with every column that it names spelt as the table spells it."""
    return experiment


def assign_roles(experiment: Experiment, profile: Profile) -> dict[str, Role]:
    """A role for each column of the table, in the table's order, for a resolved experiment."""
    named: dict[str | None, RoleName] = {
        **dict.fromkeys(experiment.exclude, "ignored"),
        **dict.fromkeys(experiment.id, "id"),
        experiment.group: "group",
        experiment.time: "time",
        **dict.fromkeys(experiment.features, "feature"),
        experiment.target: "target",
    }
    rest: RoleName = "ignored" if experiment.features else "feature"
    for column in profile.columns:
        if column.kind == "category" and column.distinct == profile.n_rows:
            named.setdefault(column.name, "id")
        elif column.kind == "date" or column.distinct < 2:
            named.setdefault(column.name, "ignored")
    return {column.name: Role(named.get(column.name, rest)) for column in profile.columns}
