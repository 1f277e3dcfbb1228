"""Chooses which features a keyed table gives, and names them in words. The target plays no part."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import MOST_LEVELS, NEARLY_ALL, is_numeric_code, is_text
from foldwise.core.data.features import spelling
from foldwise.core.data.number_samples import scored_codes
from foldwise.core.data.roles import MOST_ROWS_IN_A_TINY_TABLE, matching_names, named_like_an_id
from foldwise.core.events import KeyedTable, Recipe, Statistic
from foldwise.core.experiment import Kind
from foldwise.core.span import DAYS_IN, Span
from foldwise.core.table import Column, Note, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.arrays import as_text
from foldwise.reading.events.columns import as_array

MINUTE = 60
HOUR = 3_600
DAY = 86_400
# The spans that people count in. Months are 30 days here, so that a span is the same at every cutoff.
ROUND_SPANS = (
    *(MINUTE * minutes for minutes in (1, 5, 15)),
    *(HOUR * hours for hours in (1, 6)),
    *(DAY * days for days in (1, 3, 7, 30, 90, 365, 1_095, 3_650)),
)
SPAN_RATIOS = (1 / 3, 4, 12)  # These are multiples of the label's window, which is a span too.
USUAL_WINDOW = 30 * DAY  # This serves rows that come with their labels, and without a `gap`.
MOST_SHARES = 4
RAREST_SHARE = 0.02  # A level, or a blank, gets a feature only if it is in this share of the events.
DIGITS_SUMMED = 11  # Sums keep this many digits of a typical value, so 10,000 add up exactly in a float64.

NAMES: dict[Statistic, str] = {
    "rows": "number of rows",
    "days": "days with a row",
    "days_since_first": "days since the first",
    "days_since_last": "days since the last",
    "sum": "total {column}",
    "mean": "mean {column}",
    "last": "last {column}",
    "value": "{column}",
    "distinct": "distinct {column} values",
    "share": "share with {column} = {level}",
    "blank_share": "share with {column} blank",
}


@dataclass
class ColumnCounts:
    """Counts of one column's blanks, levels and magnitudes, over the events that the rows can see."""

    n_blank: int = 0
    levels: Counter[str] = field(default_factory=Counter)
    magnitudes: Counter[int] = field(default_factory=Counter)  # Nonzero numbers, by their power of ten.

    def add(self, cells: pd.Series, is_category: bool) -> None:
        filled = cells.dropna()
        self.n_blank += len(cells) - len(filled)
        if is_category:
            counts = filled.value_counts(sort=False)
            # A level that is rare in every batch cannot be common in all of them.
            counts = counts[counts >= RAREST_SHARE / 10 * len(cells)]
            levels = as_text(as_array(counts.index.to_series())).to_pylist()
            self.levels.update(dict(zip(levels, counts.tolist(), strict=True)))
        else:
            sizes = np.abs(filled.to_numpy())
            powers = pd.Series(np.floor(np.log10(sizes[sizes > 0])).astype(int))
            self.magnitudes.update(powers.value_counts().to_dict())

    @property
    def decimals(self) -> int:
        """Return the number of decimals that keeps DIGITS_SUMMED digits of the median number."""
        powers = sorted(self.magnitudes)
        if not powers:
            return DIGITS_SUMMED
        cumulative_counts = np.cumsum([self.magnitudes[power] for power in powers])
        median = powers[int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))]
        return min(DIGITS_SUMMED - 1 - median, 300)


def choose_spans(window: Span | None, history: pd.Timedelta) -> tuple[int, ...]:
    """Return the spans in seconds, ascending: the window, one shorter span and two longer ones.

    `history` runs from the first event to the newest row. A span as long as that is left out, since it
    would repeat the features over all time. So is any span but the window that is over half as long. It
    would repeat them for most rows, and the model would not learn what it means once the history is longer.
    """
    history_seconds = history.total_seconds()
    if window is None or not window.count:
        length = min(USUAL_WINDOW, _nearest_round(max(history_seconds, 1) / SPAN_RATIOS[-1]))
    elif window.follows_calendar:
        length = DAY * (365 * (window.months // 12) + 30 * (window.months % 12))
    else:
        length = round(window.days * DAY)
    others = (_nearest_round(ratio * length) for ratio in SPAN_RATIOS)
    spans = {length, *(span for span in others if 2 * span <= history_seconds)}
    return tuple(sorted(span for span in spans if span < history_seconds))


def spans_of_periods(spans: Sequence[int], period: Span) -> tuple[int, ...]:
    """Return the spans, in seconds, that suit a table with a row for each period.

    A span that is shorter than a period is left out. For periods of months, a span is cut to the fewest
    days that its months can have. Otherwise 30 days would hold two months' totals on 1 March.
    """
    long_enough = [span for span in spans if span >= DAY * period.days * 30 / 31]
    if not period.follows_calendar:
        return tuple(long_enough)
    month_starts = pd.date_range("2001-01-01", periods=48, freq="MS")
    fewest_days = set()
    for span in long_enough:
        months = pd.DateOffset(months=round(span / DAY / DAYS_IN["month"]))
        fewest_days.add((month_starts + months - month_starts).min().days)
    return tuple(DAY * days for days in sorted(fewest_days))


def _nearest_round(seconds: float) -> int:
    """Return the one of ROUND_SPANS that is nearest to this span on a logarithmic scale."""
    return min(ROUND_SPANS, key=lambda span: abs(math.log(span / seconds)))


def choose_recipes(
    keyed: KeyedTable,
    table: Table,
    kinds: Mapping[str, Kind],
    spans: Sequence[int],
    newest_row: pd.Timestamp | None,
) -> tuple[list[Recipe], list[Note]]:
    """Return the table's recipes, and notes on its codes and on the columns that give none.

    `kinds` are those that the user gave its columns. Levels are chosen from the events before `newest_row`.
    """
    profile = table.profile
    is_lookup = not keyed.time and not _has_repeated_keys(keyed, table)
    others = [column for column in profile.columns if column.name not in (keyed.key, keyed.time)]
    declared = {
        found: kind for name, kind in kinds.items() for found in matching_names(name, profile.by_name)
    }
    unused = {
        column.name: _why_unused(column, profile.n_rows, declared.get(column.name)) for column in others
    }
    used = [column for column in others if not unused[column.name]]
    is_category = {column.name: _is_category(column, declared.get(column.name)) for column in used}

    recipe = Recipe("", keyed.name, "rows")
    if is_lookup:
        recipes = [recipe, *(_column_recipe(recipe, "value", each, is_category[each.name]) for each in used)]
    else:
        recipes = list(_row_recipes(recipe, spans) if keyed.time else [recipe])
        counts_by_column, n_events = _count_columns(keyed, table, is_category, newest_row)
        # The shortest span holds too few rows for a mean or a share to say more than the last value does.
        longer_spans = spans[1:] if len(spans) > 2 else spans
        for column in used:
            over_all_time = _all_time_recipes(
                recipe, column, is_category[column.name], counts_by_column[column.name], n_events
            )
            recipes += [
                replace(each, seconds=span) for each in over_all_time for span in (*longer_spans, None)
            ]
            if keyed.time and not (is_category[column.name] and column.distinct > MOST_LEVELS):
                recipes.append(_column_recipe(recipe, "last", column, is_category[column.name]))

    reasons = [f"{name!r} ({why})" for name, why in unused.items() if why]
    notes = [_code_note(keyed, each) for each in used if each.missing_codes and not is_category[each.name]]
    if reasons:
        notes.append(Note(f"The table {keyed.name!r} gives no features from {listing(reasons, most=12)}."))
    return [replace(each, name=_feature_name(each, keyed)) for each in recipes], notes


def _code_note(keyed: KeyedTable, column: Column) -> Note:
    codes = listing([spelling(code) for code in column.missing_codes])
    return Note(
        f"In {column.name!r} of the table {keyed.name!r}, the features take {codes} to stand for a missing "
        "value, and treat it as a blank. To keep it as an amount, give the column the kind numeric.",
        warning=True,
    )


def _has_repeated_keys(keyed: KeyedTable, table: Table) -> bool:
    keys = pd.concat([batch[keyed.key].dropna() for batch in table.batches([keyed.key])])
    return not keys.is_unique


def _why_unused(column: Column, n_rows: int, declared: Kind | None) -> str | None:
    """Return why the column gives no features, or None if it gives some."""
    n_filled = n_rows - column.missing
    if not n_filled:
        return "every cell is blank"
    if (column.distinct == 1 and not column.missing) or column.only_rounding:
        return "constant"
    if column.kind == "date":
        # A time of shipping or of cancelling is filled in after the row's own time.
        return "a date other than its time"
    if declared in ("numeric", "category"):
        return None
    if column.emails or is_text(column):
        return "free text"
    is_unique = column.distinct > max(NEARLY_ALL * n_filled, MOST_ROWS_IN_A_TINY_TABLE)
    is_counter = column.counter and n_rows > MOST_ROWS_IN_A_TINY_TABLE
    if is_counter or (is_unique and _is_category(column, declared)):
        return "it only identifies the row"
    return None


def _is_category(column: Column, declared: Kind | None) -> bool:
    """Return whether the column holds levels, as a product's number does. Its sum would mean nothing."""
    if column.kind != "numeric":
        return True
    return declared is None and (is_numeric_code(column) or (column.whole and named_like_an_id(column.name)))


def _count_columns(
    keyed: KeyedTable, table: Table, is_category: Mapping[str, bool], newest_row: pd.Timestamp | None
) -> tuple[dict[str, ColumnCounts], int]:
    """Return the counts of each column over the events before the newest row, and the number of those."""
    counts_by_column = {name: ColumnCounts() for name in is_category}
    columns = table.profile.by_name
    n_events = 0
    for batch in table.batches([*is_category, keyed.time or keyed.key]):
        earlier = batch[batch[keyed.time] < newest_row] if keyed.time else batch
        n_events += len(earlier)
        for name, column_counts in counts_by_column.items():
            cells = earlier[name]
            if not is_category[name]:
                cells = cells.mask(cells.isin(columns[name].missing_codes))
            column_counts.add(cells, is_category[name])
    return counts_by_column, n_events


def _column_recipe(recipe: Recipe, statistic: Statistic, column: Column, is_category: bool) -> Recipe:
    """Return a copy of the recipe that computes this statistic of this column."""
    codes = () if is_category else scored_codes(column)
    return replace(
        recipe, statistic=statistic, column=column.name, is_category=is_category, missing_codes=codes
    )


def _row_recipes(recipe: Recipe, spans: Sequence[int]) -> Iterator[Recipe]:
    """Yield the recipes that need only the events' times: days since the first and last, and counts."""
    yield replace(recipe, statistic="days_since_last")
    yield replace(recipe, statistic="days_since_first")
    for seconds in (*spans, None):
        yield replace(recipe, statistic="rows", seconds=seconds)
    for seconds in (*spans, None):
        if seconds is None or seconds > DAY:
            yield replace(recipe, statistic="days", seconds=seconds)


def _all_time_recipes(
    recipe: Recipe, column: Column, is_category: bool, column_counts: ColumnCounts, n_events: int
) -> list[Recipe]:
    """Return the recipes for one column's statistics over all time."""
    fewest = max(RAREST_SHARE * n_events, 1)
    recipes = []
    if is_category:
        common = [level for level, count in column_counts.levels.items() if count >= fewest]
        common.sort(key=lambda level: (-column_counts.levels[level], level))
        if column.distinct == 1 or (column.distinct == 2 and not column.missing):
            # The commonest level's share follows from the other's, or from that of the blanks.
            common = sorted(column_counts.levels, key=lambda level: (-column_counts.levels[level], level))[1:]
        share = _column_recipe(recipe, "share", column, True)
        if column.distinct > 1:
            recipes.append(_column_recipe(recipe, "distinct", column, True))
        recipes += [replace(share, level=level) for level in sorted(common[:MOST_SHARES])]
    else:
        recipes.append(replace(_column_recipe(recipe, "sum", column, False), decimals=column_counts.decimals))
        recipes.append(
            replace(_column_recipe(recipe, "mean", column, False), decimals=column_counts.decimals)
        )
    if column_counts.n_blank >= fewest:
        recipes.append(_column_recipe(recipe, "blank_share", column, is_category))
    return recipes


def _feature_name(recipe: Recipe, keyed: KeyedTable) -> str:
    """Return a name such as "orders: mean amount, last 90 days"."""
    words = NAMES[recipe.statistic].format(column=recipe.column, level=recipe.level)
    if keyed.time and recipe.statistic not in ("days_since_first", "days_since_last", "last"):
        words += f", last {_span_in_words(recipe.seconds)}" if recipe.seconds else ", all time"
    return " ".join(f"{keyed.name}: {words}".split())


def _span_in_words(seconds: int) -> str:
    units = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
    unit = next(unit for unit, length in units.items() if seconds % length == 0)
    count = seconds // units[unit]
    return unit if count == 1 else counted(count, unit).replace(",", "")
