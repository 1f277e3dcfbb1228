"""What stands in the way of applying one version's model to the other's table."""

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model
from foldwise.core.monitoring.distributions.shifts import compare
from foldwise.core.monitoring.drift.reread_columns import columns_parsed_differently
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair, broad_kind
from foldwise.core.wording import listing


def missing_inputs(model: Model, evidence: Evidence) -> list[str]:
    """Return the model's inputs that the Evidence's table lacks, or holds as another kind."""
    kinds = {column.name: broad_kind(column) for column in evidence.data.profile.columns}
    return [column.name for column in model.inputs if kinds.get(column.name) != broad_kind(column)]


def require_no_learned_counter(old: Evidence, new: Evidence) -> None:
    """Raise IncomparableError if the champion learned from a row counter that is now set aside."""
    counters = {column.name for column in new.data.profile.columns if column.counter}
    reread = counters.intersection(columns_parsed_differently(old, new))
    set_aside = sorted(reread.difference(new.model.features.columns))
    if set_aside:
        raise IncomparableError(f"It learned from {listing(set_aside)}, which only numbers the rows.")


def redefined_columns(pair: VersionPair) -> set[str]:
    """Return the columns whose name stands for something else in each table, as after an edit of `query`.

    Where the tables share no rows, an edit is taken to have changed a column only if its values have shifted.
    """
    if not pair.redefined or pair.shared_rows is not None:
        return pair.redefined
    old = pair.before
    new = pair.after
    shifts = compare(old.sample.frame, new.sample.frame, sorted(pair.redefined), new.model.encoding, least=0)
    return {shift.column for shift in shifts}


def withheld_features(old: Evidence, new: Evidence) -> tuple[str, ...]:
    """Return the champion's features that the candidate does without because they are protected.

    With them the champion would beat any model that obeys `protected`, and so could never be replaced.
    """
    features = old.model.features.columns
    protected = {name for name, role in new.data.roles.items() if role.is_protected}
    protected.update(old.features_from(new.experiment.protected))
    ruled_out = protected.difference(new.model.features.columns)
    withheld = tuple(name for name in features if name in ruled_out)
    if withheld and len(withheld) == len(features):
        raise IncomparableError(f"It learned only from {listing(withheld)}, which `protected` rules out.")
    return withheld
