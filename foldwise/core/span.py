"""A length of time as people write it, such as "90 days" or "1 month", and a moment such as a date."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer, PlainValidator

if TYPE_CHECKING:
    import pandas as pd

# Months and years are those of the calendar, so these two are averages.
DAYS_IN = {
    "second": 1 / 86_400,
    "minute": 1 / 1440,
    "hour": 1 / 24,
    "day": 1.0,
    "week": 7.0,
    "month": 365.25 / 12,
    "year": 365.25,
}
LONGEST_DAYS = 200 * DAYS_IN["year"]
SPAN_PATTERN = re.compile(rf"([0-9]{{1,12}}) *({'|'.join(DAYS_IN)})s?")


@dataclass(frozen=True)
class Span:
    """A whole number of one unit. A month after 31 January is the last day of February, as in SQL."""

    count: int
    unit: str  # A key of DAYS_IN.

    @classmethod
    def parse(cls, given: Any) -> "Span":
        """Return the span that a text such as "90 days" names, or raise a ValueError."""
        text = str(given).strip().lower()
        if text == "0":
            return cls(0, "day")
        written = SPAN_PATTERN.fullmatch(text)
        if not written:
            raise ValueError(
                f"write {str(given)!r:.40} as a whole number of seconds, minutes, hours, days, weeks, months "
                "or years, such as 90 days"
            )
        span = cls(int(written[1]), written[2])
        if span.days > LONGEST_DAYS:
            raise ValueError(f"{span} is more than 200 years. Give a shorter span")
        return span

    def __str__(self) -> str:
        return f"{self.count} {self.unit}{'' if self.count == 1 else 's'}"

    def __mul__(self, times: int) -> "Span":
        return Span(self.count * times, self.unit)

    @property
    def days(self) -> float:
        """The length in days, which is an average for months and years."""
        return self.count * DAYS_IN[self.unit]

    @property
    def follows_calendar(self) -> bool:
        """Whether the length depends on where the span starts."""
        return self.unit in ("month", "year")

    @property
    def months(self) -> int:
        """The length in months of a span that follows the calendar."""
        return self.count * (12 if self.unit == "year" else 1)

    def is_multiple_of(self, other: "Span") -> bool:
        """Return whether this span is a whole number of the other, wherever it starts."""
        if other.follows_calendar:
            return self.follows_calendar and self.months % other.months == 0
        if self.follows_calendar:
            return other.days == 1
        return round(self.days * 86_400) % round(other.days * 86_400) == 0

    @property
    def offset(self) -> "pd.DateOffset":
        """The span as pandas adds it to times, or takes it from them."""
        import pandas as pd

        units: dict[str, Any] = {f"{self.unit}s": self.count}
        return pd.DateOffset(**units)

    @property
    def sql(self) -> str:
        """The span as DuckDB and PostgreSQL write it."""
        return f"INTERVAL '{self}'"


def parse_moment(given: Any) -> datetime:
    """Return a date or an ISO time as a table holds it: in UTC and without a zone. Or raise a ValueError."""
    try:
        moment = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else str(given).strip())
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ValueError(
            f"write {str(given)!r:.40} as a date or a time, such as 2024-03-31 or 2024-03-31T18:00+02:00"
        ) from None


def moment_text(moment: datetime) -> str:
    """Return a time as messages and files write it, which is the date alone at midnight."""
    return moment.isoformat(sep=" ").removesuffix(" 00:00:00")


def day_text(day: float) -> str:
    """Return the date that lies so many days after 1 January 1970."""
    return str(date(1970, 1, 1) + timedelta(int(day)))


# For the fields of keys and of stored records, which hold these as text.
SpanText = Annotated[Span, PlainValidator(Span.parse), PlainSerializer(str)]
Moment = Annotated[datetime, PlainValidator(parse_moment), PlainSerializer(moment_text)]
