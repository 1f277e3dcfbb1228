"""Upgrades of what a record knows about a forecaster."""

from foldwise.core.migrations.stored import StoredRecord

DAY = 86_400
MONDAY_TO_FRIDAY = [0, DAY, 4 * DAY, 5 * DAY, 6 * DAY]  # Seconds into a week that begins on Thursday.


def generalize_calendars(record: StoredRecord) -> None:
    """Upgrade each calendar: its `day` becomes a `month_day` rule, and the unit "weekday" opening times.

    The opening times give each period the number that it had before.
    """
    for evidence in record.each("Evidence"):
        if not evidence.get("backtest"):
            continue
        calendar = evidence["backtest"]["inputs"]["calendar"]
        calendar.setdefault("month_day", {"day": calendar.pop("day", 1)})
        if calendar["unit"] == "weekday":
            calendar.update(unit="second", size=DAY, start=0, opening_times=MONDAY_TO_FRIDAY)


def gather_outlooks(record: StoredRecord) -> None:
    """Make an outlook of the series that were kept for the plots. Its table lists those series alone."""
    for evidence in record.each("Evidence"):
        backtest = evidence.get("backtest")
        if not backtest:
            continue
        lines = backtest.pop("shown")
        rows = record.frame(lines).dropna(subset="forecast").drop(columns=["actual", "backtest"])
        backtest["outlook"] = {
            "calendar": backtest["inputs"]["calendar"],
            "n_series": backtest["n_series"],
            "lines": lines,
            "rows": record.add(rows),
        }
