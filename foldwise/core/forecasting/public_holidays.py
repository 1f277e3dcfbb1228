"""The public holidays that fall on each day of a series, or in each of its periods."""

import numpy as np
import pandas as pd

from foldwise.core.forecasting.holiday_names import holiday_names
from foldwise.core.forecasting.periods import Calendar

# The years are fixed, so that whether a holiday moves does not depend on the table.
YEARS_COMPARED = range(2015, 2031)
FIXED_SHARE = 0.8  # A holiday is fixed if this share of its days fall on its commonest date.


def name_days(country: str, days: np.ndarray) -> pd.DataFrame:
    """Return the columns `name`, `is_holiday` and `moves`, for these consecutive datetime64[D] days.

    The days on either side of a holiday that moves have names too, since no fixed date stands for them. Any
    other day's name is blank.
    """
    dates = pd.DatetimeIndex(days)
    years = range(dates[0].year - 1, dates[-1].year + 2)
    names = pd.Series(holiday_names(country, years), dtype=object)
    names.index = pd.DatetimeIndex(names.index)
    fixed = _fixed_holidays(country, "%m-%d")
    moving = names[~names.isin(fixed) & ~names.str.contains("observed")]

    own = names.reindex(dates)
    after = "the day after " + moving.shift(1, freq="D")
    before = "the day before " + moving.shift(-1, freq="D")
    name = own.combine_first(after.reindex(dates)).combine_first(before.reindex(dates))
    moves = dates.isin(moving.index) | (name.notna() & own.isna())
    return pd.DataFrame({"name": name, "is_holiday": own.notna(), "moves": moves})


def holiday_counts(country: str, calendar: Calendar, periods: np.ndarray) -> dict[str, np.ndarray]:
    """Return, by holiday, its number of days in each of these consecutive weeks or longer periods.

    A holiday that always falls in the same month is left out of monthly periods, whose season holds it.
    """
    edges = calendar.moments(np.append(periods, periods[-1] + 1))
    if calendar.unit == "month":
        edges = edges.astype("datetime64[M]")
    edges = edges.astype("datetime64[D]")
    years = range(edges[0].item().year, edges[-1].item().year + 1)
    in_the_season = _fixed_holidays(country, "%m", share=1) if calendar.unit == "month" else set()
    counts: dict[str, np.ndarray] = {}
    for day, name in holiday_names(country, years).items():
        place = np.searchsorted(edges, np.datetime64(day), side="right") - 1
        if 0 <= place < len(periods) and name not in in_the_season and "observed" not in name:
            counts.setdefault(name, np.zeros(len(periods)))[place] += 1
    return dict(sorted(counts.items()))


def _fixed_holidays(country: str, date_format: str, share: float = FIXED_SHARE) -> set[str]:
    """Return the holidays of which this share of the days are written the same in `date_format`."""
    written: dict[str, list[str]] = {}
    for day, name in holiday_names(country, YEARS_COMPARED).items():
        written.setdefault(name, []).append(day.strftime(date_format))
    return {name for name, days in written.items() if max(map(days.count, days)) >= share * len(days)}
