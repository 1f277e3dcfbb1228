"""Tells a change that the experiment asked for from one that came with the export."""

from foldwise.core.evidence.evidence import Evidence


def is_redefined(name: str, old: Evidence, new: Evidence) -> bool:
    """Return whether a query or the label has changed, and this column is derived now or was before."""
    is_derived = any(evidence.data.profile.by_name[name].made_from for evidence in (old, new))
    return is_derived and old.experiment.definition != new.experiment.definition


def inputs_kept_their_size(name: str, old: Evidence, new: Evidence, factor: float) -> bool:
    """Return whether the source's columns behind this one stayed within `factor` times their size."""
    before = _input_sizes(name, old)
    now = _input_sizes(name, new)
    return all(1 / factor < now[part] / before[part] < factor for part in before.keys() & now.keys())


def _input_sizes(name: str, evidence: Evidence) -> dict[str, float]:
    """Return the largest magnitude of each numeric source column that this column is read or derived from."""
    column = evidence.data.profile.by_name[name]
    sizes = {part.name: max(abs(part.low or 0), abs(part.high or 0)) for part in column.parts or (column,)}
    return {part: size for part, size in sizes.items() if size}
