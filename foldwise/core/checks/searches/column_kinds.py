"""Which of a table's dates, text, codes and places a model learns from in full, and which it does not."""

from foldwise.core.data import column_uses
from foldwise.core.data.roles import assign_roles
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.catalogue import spec_of
from foldwise.core.training.plan import learns_from_time


def shrunken_columns(evidence: Evidence) -> list[str]:
    """Return the codes and texts whose every level or word gets a shrunken effect of its own."""
    if not spec_of(evidence.experiment).any_column:
        return []
    features = evidence.model.features
    codes = [name for name in features.levels if column_uses.is_code(evidence.data.profile.by_name[name])]
    return list(dict.fromkeys([*codes, *features.words]))


def unread_columns(evidence: Evidence) -> list[str]:
    """Return the columns that `auto` would make more of, but for any that the experiment leaves out."""
    experiment = evidence.experiment
    if not evidence.task.has_target or spec_of(experiment).takes_dates_and_text:
        return []
    try:
        roles = assign_roles(experiment, evidence.data.profile, any_column=True)
    except InputError:  # One of them may be misread, so `auto` would refuse the table.
        return []
    offered = [column for column in evidence.data.profile.columns if roles[column.name].name == "feature"]
    coordinates = {name for place in column_uses.places(offered) for name in place}
    names = [
        column.name
        for column in offered
        if column.kind == "date"
        or column.name in coordinates
        or column_uses.is_text(column)
        or (column_uses.is_numeric_code(column) and column.name not in experiment.kinds)
        or (column.kind != "numeric" and column.distinct > column_uses.MOST_LEVELS)
    ]
    time = experiment.time
    is_dated = time and evidence.data.profile.by_name[time].kind == "date"
    if is_dated and learns_from_time(experiment, evidence.data.profile, names):
        names.append(str(time))
    return names
