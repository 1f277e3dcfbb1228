"""Finds the columns whose two-digit years a candidate reads in another century than the champion did."""

from collections.abc import Iterator

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column

# This is the first version of the parsing rules that infers the century from the column.
FIRST_READER_OF_CENTURIES = 3
NOW_CORRECTED = "now has its two-digit years in another century"


def corrected_centuries(old: Evidence, new: Evidence) -> list[str]:
    """Return the columns whose dates moved because of newer parsing rules, or of `read.first_year`."""
    if not _is_meant_to_change(old, new):
        return []
    return [
        name
        for name, before, years in _short_years(old, new)
        if not all(_is_in_window(year, before) for year in years)
    ]


def slipped_centuries(old: Evidence, new: Evidence) -> Iterator[Change]:
    """Yield a Change for each column in use whose dates moved by a century though nobody asked for it."""
    if _is_meant_to_change(old, new):
        return
    for name, before, (earliest, latest) in _short_years(old, new):
        # The middle year is tested, since a sound table's newest years pass the window's end sooner or later.
        if new.data.roles[name].name in ("id", "ignored") or _is_in_window((earliest + latest) // 2, before):
            continue
        text = (
            f"the two-digit years of {before.name} are read as {earliest} to {latest}, in another century "
            "than the champion's dates (set `read.first_year` to choose the century)"
        )
        yield Change(name, text, broken=True)


def _is_meant_to_change(old: Evidence, new: Evidence) -> bool:
    has_newer_rules = old.data.profile.reader < FIRST_READER_OF_CENTURIES <= new.data.profile.reader
    return has_newer_rules or old.experiment.read.first_year != new.experiment.read.first_year


def _short_years(old: Evidence, new: Evidence) -> Iterator[tuple[str, Column, tuple[int, int]]]:
    """Yield each column that rests on two-digit years, the champion's record of those dates, and their span.

    The dates are the column itself, or one of those that the query made it from.
    """
    old_columns = old.data.profile.by_name
    for column in new.data.profile.columns:
        if column.name not in old_columns:
            continue
        before = old_columns[column.name]
        old_dates = {each.name: each for each in (before, *before.parts) if each.kind == "date"}
        for dates in (column, *column.parts):
            if dates.short_years and dates.name in old_dates:
                yield column.name, old_dates[dates.name], dates.short_years


def _is_in_window(year: int, column: Column) -> bool:
    """Return whether the year lies in the hundred years into which the column's two-digit years were read."""
    return column.first_year <= year < column.first_year + 100
