"""A country's public holidays, from the `holidays` library."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

import numpy as np

from foldwise.core.errors import InputError


def holiday_names(country: str, years: Iterable[int]) -> dict[date, str]:
    """Return the name of each holiday in these years. `country` is a code such as DE or DE-BY."""
    import holidays

    code, _, region = country.strip().upper().partition("-")
    if region and region not in holidays.list_supported_countries().get(code, ()):
        raise _unknown_country_error(country)
    try:
        found = holidays.country_holidays(code, subdiv=region or None, years=years, language="en_US")
    except NotImplementedError:
        raise _unknown_country_error(country) from None
    # A date that rests on a sighting of the moon is an estimate until the year has come.
    return {day: re.sub(r" \(estimated\)|, estimated", "", found.get_list(day)[0]) for day in found}


def holidays_around(country: str | None, moments: np.ndarray) -> np.ndarray:
    """Return the holidays in the years that these datetime64 moments span, as datetime64[D].

    Without a country there are none.
    """
    years = moments.astype("datetime64[Y]").astype(int) + 1970
    days = _holidays_of_years(country, years.min(), years.max()) if country and years.size else ()
    return np.array(days, dtype="datetime64[D]")


@lru_cache
def _holidays_of_years(country: str, first: int, last: int) -> tuple[date, ...]:
    return tuple(holiday_names(country, range(first, last + 1)))


def _unknown_country_error(country: str) -> InputError:
    return InputError(
        f"holidays: {country!r} is not a country that the `holidays` library knows. Give an ISO code such "
        "as US or DE, or one with a region, such as DE-BY."
    )
