"""Builds the SQL that computes one table's recipes in one pass over its events.

Each statistic over a span is a difference of two running totals: the entity's total just before the row's
time, less its total just before the span starts. An ASOF join finds each of the two.

The rows' times and the spans' starts cut time into stretches. No span takes a part of a stretch, so an
entity's events are first added up by stretch. With a few cutoffs, that leaves little to sort.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from foldwise.core.events import MICROSECONDS_PER_DAY, MICROSECONDS_PER_SECOND, MOST_UNITS, Recipe
from foldwise.reading.engine import literal


class RunningTotals:
    """A query over `cutoffs` and `events` that gives `row`, and then a column for each recipe.

    `fields` has the name in `events` of each column that the recipes read. `events` also has `stretch`,
    which is the number of `edges` at or before the event. Its `moment` decides which rows see the event, and
    days are counted by its column `time`. The two differ for an event that has only a date.
    """

    def __init__(self, recipes: Sequence[Recipe], fields: Mapping[str, str], time: str) -> None:
        self._fields = fields
        self._time = time
        self._day = f"{time}::DATE"
        # Each of these maps an expression of one stage of the query to its name.
        self._neighbours: dict[str, str] = {}  # Windows over events: the same level's next or previous time.
        self._by_stretch: dict[str, str] = {}  # Aggregates over an entity's events in one stretch.
        self._running: dict[str, str] = {}  # Their totals up to the end of each stretch.
        self._spans = sorted({recipe.seconds for recipe in recipes if recipe.seconds})
        self._features = [self._feature(recipe) for recipe in recipes]

    @property
    def width(self) -> int:
        """Return about how many numbers the query holds for each event, or for each row."""
        return 4 + max(len(self._running), len(self._features))

    def edges(self, times: np.ndarray) -> np.ndarray:
        """Return the ascending times at which a span starts or ends, given the rows' times."""
        ends = pd.unique(times[~np.isnat(times)])
        return np.unique(ends[:, None] - np.array([0, *self._spans], "timedelta64[s]"))

    @property
    def sql(self) -> str:
        # Each join sorts all that the joins before it have added, so the widest comes last.
        joins = [_asof_join(f"before_{seconds}", seconds) for seconds in self._spans]
        joins.append(_asof_join("now", 0))
        return f"""
            WITH neighbours AS (SELECT {_select_list("*", self._neighbours)} FROM events),
            stretches AS (
                SELECT {_select_list("entity, max(moment) AS moment", self._by_stretch)}
                FROM neighbours GROUP BY entity, stretch
            ),
            totals AS MATERIALIZED (
                SELECT {_select_list("entity, moment", self._running)} FROM stretches
                WINDOW so_far AS (PARTITION BY entity ORDER BY moment ROWS UNBOUNDED PRECEDING)
            )
            SELECT cutoffs.row, {", ".join(self._features)} FROM cutoffs {" ".join(joins)}
        """

    def _feature(self, recipe: Recipe) -> str:
        """Return the SQL for one recipe's value, and add what it needs to the query's earlier stages."""
        field = self._fields.get(recipe.column or "", "")
        seconds = recipe.seconds
        match recipe.statistic:
            case "rows":
                return self._total("count(*)", seconds)
            case "days":
                return self._distinct(self._day, seconds)
            case "distinct":
                return self._distinct(field, seconds)
            case "days_since_first":
                return _days_since(self._extreme_time("min"))
            case "days_since_last":
                return _days_since("now.moment" if self._time == "moment" else self._extreme_time("max"))
            case "last" | "value":
                ranked = f"{{'moment': moment, 'is_filled': {field} IS NOT NULL, 'cell': {field}}}"
                latest = _named(self._by_stretch, f"max({ranked}).cell", "part")
                return f"now.{_named(self._running, latest, 'total')}"
            case "sum":
                return f"{self._units(field, recipe)} / 1e{recipe.decimals}"
            case "mean":
                n_values = self._total(f"count({field})", seconds)
                return f"{self._units(field, recipe)} / nullif({n_values}, 0) / 1e{recipe.decimals}"
            case "share":
                return self._share(f"{field} = {literal(str(recipe.level))}", seconds)
            case "blank_share":
                return self._share(f"{field} IS NULL", seconds)

    def _extreme_time(self, aggregate: str) -> str:
        """Return the SQL for the `min` or the `max` of the times of the events that a row sees."""
        part = _named(self._by_stretch, f"{aggregate}({self._time})", "part")
        return f"now.{_named(self._running, f'{aggregate}({part}) OVER so_far', 'total')}"

    def _running_sum(self, aggregate: str, join: str) -> str:
        """Return the SQL for the aggregate's total over the events before the time that `join` looks up."""
        part = _named(self._by_stretch, aggregate, "part")
        # A count fits in 64 bits, which halves what the joins carry.
        cast = "::BIGINT" if aggregate.startswith("count") else ""
        total = _named(self._running, f"(sum({part}) OVER so_far){cast}", "total")
        return f"coalesce({join}.{total}, 0)"

    def _total(self, aggregate: str, seconds: int | None) -> str:
        """Return the SQL for the aggregate over the last `seconds`, or over all time if that is None."""
        total = self._running_sum(aggregate, "now")
        return f"({total} - {self._running_sum(aggregate, f'before_{seconds}')})" if seconds else total

    def _units(self, field: str, recipe: Recipe) -> str:
        """Return the SQL for the column's sum over the recipe's span, in units of its last decimal."""
        units = f"floor({field} * 1e{recipe.decimals} + 0.5)"
        clipped = f"least(greatest({units}, -{MOST_UNITS}), {MOST_UNITS})::HUGEINT"
        return (
            f"{self._total(f'sum(CASE WHEN {field} IS NOT NULL THEN {clipped} END)', recipe.seconds)}::DOUBLE"
        )

    def _share(self, condition: str, seconds: int | None) -> str:
        """Return the SQL for the share of the span's events that meet the condition."""
        return (
            f"{self._total(_count_where(condition), seconds)} / nullif({self._total('count(*)', seconds)}, 0)"
        )

    def _distinct(self, level: str, seconds: int | None) -> str:
        """Return the SQL for the number of distinct levels in the span, as a difference of running totals.

        A level's events fall into runs, between which more than the span passes. A span touches at most one
        run of a level. So it holds as many levels as there are runs that start before it ends, less those
        that end before it starts.
        """
        same_level = f"OVER (PARTITION BY entity, {level} ORDER BY moment)"
        previous = _named(self._neighbours, f"lag(moment) {same_level}", "neighbour")
        if seconds is None:
            return self._running_sum(_count_where(f"{level} IS NOT NULL AND {previous} IS NULL"), "now")
        following = _named(self._neighbours, f"lead(moment) {same_level}", "neighbour")

        def is_far(neighbour: str) -> str:
            if level == self._day and seconds * MICROSECONDS_PER_SECOND >= MICROSECONDS_PER_DAY:
                return f"{neighbour} IS NULL"
            apart = f"abs(epoch_us({neighbour}) - epoch_us(moment))"
            return f"({neighbour} IS NULL OR {apart} > {seconds * MICROSECONDS_PER_SECOND})"

        started = self._running_sum(_count_where(f"{level} IS NOT NULL AND {is_far(previous)}"), "now")
        ended = self._running_sum(
            _count_where(f"{level} IS NOT NULL AND {is_far(following)}"), f"before_{seconds}"
        )
        return f"({started} - {ended})"


def _named(stage: dict[str, str], expression: str, stem: str) -> str:
    """Return the expression's name in this stage, to which it is added if it is new."""
    return stage.setdefault(expression, f"{stem}_{len(stage)}")


def _select_list(first: str, stage: Mapping[str, str]) -> str:
    return ", ".join([first, *(f"{expression} AS {name}" for expression, name in stage.items())])


def _count_where(condition: str) -> str:
    return f"count(CASE WHEN {condition} THEN 1 END)"


def _days_since(moment: str) -> str:
    return f"(epoch_us(cutoffs.moment) - epoch_us({moment})) / {MICROSECONDS_PER_DAY}"


def _asof_join(name: str, seconds: int) -> str:
    """Return the join that finds the entity's totals over all events before a time `seconds` earlier."""
    return (
        f"ASOF LEFT JOIN totals AS {name} ON {name}.entity = cutoffs.entity "
        f"AND {name}.moment < cutoffs.moment - to_microseconds({seconds * MICROSECONDS_PER_SECOND})"
    )
