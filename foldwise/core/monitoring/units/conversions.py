"""The conversions between known units, such as kilograms and pounds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.monitoring.units.column_names import has_word, is_money

STANDARD_ERRORS = 3
# A known factor must be measured precisely enough to tell it from a round one, such as 2.2 from 2.
LARGEST_STANDARD_ERROR = 0.02
FACTOR_TOLERANCES = (0.01, 0.035)  # The least and the most by which the measured factor may miss it.


@dataclass(frozen=True)
class Conversion:
    """A formula, `factor * old + offset`, that turns a column's old values into its new ones."""

    factor: float
    offset: float = 0.0
    units: str = ""
    quantities: str = ""  # A pattern for the names of columns that come in these units.

    @property
    def inverse(self) -> "Conversion":
        return replace(self, factor=1 / self.factor, offset=-self.offset / self.factor)

    @property
    def clause(self) -> str:
        return f"has been converted between {self.units}"

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.factor * values + self.offset

    def undo(self, values: np.ndarray) -> np.ndarray:
        return (values - self.offset) / self.factor

    def suits(self, name: str) -> bool:
        """Return whether a column of this name is likely to come in these units."""
        return has_word(name, self.quantities)

    def round_rival(self, name: str) -> "Conversion | None":
        """Return the round factor, such as 2.2, that a column of this name may really have changed by."""
        if self.offset or not is_money(name) or self.suits(name):
            return None
        return Conversion(round(self.factor, 1) if self.factor > 1 else 1 / round(1 / self.factor, 1))


_LENGTHS = "height|length|width|depth|diameter"
_DEGREES = "temp|temperature|celsius|fahrenheit|kelvins?"
FACTORS = (
    Conversion(2.20462, 0.0, "kilograms and pounds", r"\w*weight|wgt|wt|mass|kgs?|lbs?"),
    Conversion(2.54, 0.0, "inches and centimetres", f"{_LENGTHS}|girth|waist|cm|inch|inches"),
    Conversion(3.28084, 0.0, "feet and metres", f"{_LENGTHS}|altitude|elevation|ft|feet|metres|meters"),
    Conversion(3.78541, 0.0, "gallons and litres", "fuel|gallons?|litres?|liters?"),
    Conversion(
        1.60934, 0.0, "miles and kilometres", r"\w*(?:dist|mile|kilomet|km|mph|kph|speed|odomet|radius)\w*"
    ),
)
TEMPERATURES = (
    Conversion(1.8, 32.0, "Celsius and Fahrenheit", _DEGREES),
    Conversion(1.0, 273.15, "Celsius and kelvins", _DEGREES),
)
KNOWN_CONVERSIONS = (*FACTORS, *TEMPERATURES)


def known_conversion(name: str, log_factor: float, standard_error: float) -> Conversion | None:
    """Return the conversion between two known units whose factor has been measured here, if any."""
    if not standard_error <= LARGEST_STANDARD_ERROR:
        return None
    tolerance = np.clip(STANDARD_ERRORS * standard_error, *FACTOR_TOLERANCES)
    for known in plausible_factors(name):
        if abs(log_factor - np.log(known.factor)) <= tolerance and not known.round_rival(name):
            return known
    return None


def plausible_factors(name: str) -> Iterator[Conversion]:
    """Yield each known factor, in both directions, that a column of this name could have gone through."""
    for known in FACTORS:
        # Prices can rise by 61%, so a factor under 2 needs the column's name to support it.
        if known.factor > 2 or known.suits(name):
            yield from (known, known.inverse)
