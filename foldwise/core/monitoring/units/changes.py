"""Lists the candidate's columns that come in another unit, and tells whether its `query` converts them."""

from collections.abc import Sequence

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.units.factors import LEAST_FACTOR, is_within, rescaling_clause
from foldwise.core.monitoring.units.jumps import Jump, find_jump, is_change_of_unit
from foldwise.core.monitoring.units.matched_rows import exact_conversion, other_scale, restatement
from foldwise.core.monitoring.versions.intent import inputs_kept_their_size, is_redefined
from foldwise.core.monitoring.versions.matching import MatchedRows
from foldwise.core.table import Column
from foldwise.core.wording import counted


def unit_changes(old: Evidence, new: Evidence, matched: MatchedRows, names: Sequence[str]) -> list[Change]:
    """Return a Change for each of these numeric columns that comes in another unit."""
    clauses: dict[str, str] = {}
    jumps = []
    for name in names:
        found = (
            exact_conversion(name, new, matched)
            or find_jump(name, old, new, matched)
            or other_scale(name, matched)
        )
        if isinstance(found, Jump):
            jumps.append(found)
        elif found:
            clauses[name] = found
    for jump in jumps:
        if is_change_of_unit(jump, jumps, old, new):
            where = "" if jump.is_whole_column else f" in {counted(len(jump.rows), 'new row')}"
            clauses[jump.column] = f"{rescaling_clause(jump.factor)}{where}, as in a change of unit"

    changes = [_as_change(name, clause, old, new) for name, clause in clauses.items()]
    restated = (restatement(name, matched) for name in names if name not in clauses)
    return [*changes, *filter(None, restated)]


def unit_change_of_whole_column(name: str, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if a column's mean and its range have jumped by one factor.

    This needs the profiles alone, and so serves a forecast, whose sample does not hold the source's rows.
    """
    clause = whole_column_clause(old.data.profile.by_name[name], new.data.profile.by_name[name])
    return _as_change(name, clause, old, new) if clause else None


def whole_column_clause(before: Column, now: Column) -> str | None:
    """Return a clause if the column's mean and its range have jumped by one factor."""
    old_range = (before.high or 0) - (before.low or 0)
    new_range = (now.high or 0) - (now.low or 0)
    if not (before.kind == now.kind == "numeric" and before.mean and now.mean and old_range):
        return None
    factor = now.mean / before.mean
    if is_within(factor, LEAST_FACTOR) or not is_within(new_range / old_range / factor, 2):
        return None
    return f"{rescaling_clause(factor)}, as in a change of unit"


def _as_change(name: str, clause: str, old: Evidence, new: Evidence) -> Change:
    """Return the Change, which is no sign of a broken export if the `query` itself converts the column."""
    return Change(name, f"{name} {clause}", broken=not is_converted_by_query(name, old, new))


def is_converted_by_query(name: str, old: Evidence, new: Evidence) -> bool:
    """Return whether a changed `query` computes this column from inputs that kept their size."""
    return is_redefined(name, old, new) and inputs_kept_their_size(name, old, new, LEAST_FACTOR)
