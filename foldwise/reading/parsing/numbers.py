"""Parses numbers as people write them, such as 1.234,5 and $(12.00) and 45% and 7-."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.spellings import BLANK_WORDS, BLANKS
from foldwise.reading.arrays import NUMBER, among, blanked, matches, text_bytes

CURRENCY = (
    r"(?:(?:[A-Z]{1,2})?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
    r"|kr|zł|Kč|Ft)"
)
ACCOUNTING = rf"{CURRENCY}|\("
CURRENCY_DASH = rf"^(?:{CURRENCY} *-|- *{CURRENCY})$"
LOOK_ALIKES = {
    "[\N{MINUS SIGN}\N{EN DASH}\N{FULLWIDTH HYPHEN-MINUS}]": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{FULLWIDTH FULL STOP}": ".",
    "\N{FULLWIDTH COMMA}": ",",
    **{chr(ord("\N{FULLWIDTH DIGIT ZERO}") + digit): str(digit) for digit in range(10)},
}
PLAIN_CHARACTERS = b"0123456789.+-eE"
# This matches a point that cannot be a thousands separator, in a cell that is known to be a plain number.
PROVES_POINT = r"^[-+]?(?:0\d*|\d{4,})?\.|\.(?:\d{0,2}|\d{4,})$|\..*[eE]"
BARE_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"


def most_decimals(values: np.ndarray) -> int:
    """Return the most decimal places that any of the values has, up to 3. NaN has none."""
    return next((n for n in range(3) if np.array_equal(values.round(n), values, equal_nan=True)), 3)


def _number_pattern(mark: str, thousands: str) -> str:
    """Return a regular expression for a number with this decimal mark and this thousands separator."""
    groups = (rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+" for separator in (thousands, " ", "'"))
    lakhs = rf"[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"
    digits = rf"(?:(?:\d+|{'|'.join(groups)}|{lakhs})(?:{mark}\d*)?|{mark}\d+)"
    before = rf"(?:{CURRENCY} *)?"
    after = rf"(?: *(?:{CURRENCY}|%))?"
    forms = (
        rf"[-+]?(?:\d+(?:{mark}\d*)?|{mark}\d+)[eE][-+]?\d+",
        rf"(?:[-+] *)?{before}{digits}{after}",
        rf"{before}[-+] *{digits}",
        rf"{before}{digits}-{after}",
        rf"{before}\( *{before}{digits}{after} *\){after}",
    )
    return f"^(?:{'|'.join(forms)})$"


WITH_POINT = _number_pattern(r"\.", ",")
WITH_COMMA = _number_pattern(",", r"\.")


def plain_numbers(text: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    """Return the text with its blanks as nulls, and its nearest floats, if every cell is a plain number.

    This is the fast path, for cells that a program wrote. For any other cells the result is None.
    """
    if text_bytes(text).translate(None, PLAIN_CHARACTERS):
        text = blanked(text, among(text, ["", *BLANKS, *BLANK_WORDS]))
        if text_bytes(text).translate(None, PLAIN_CHARACTERS):
            return None
    try:
        # A cast that fails is slow, so a few cells go first.
        text[:20].cast(NUMBER)
        return text, text.cast(NUMBER).fill_null(np.nan)
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class Numerals:
    """Tidied cells, with masks of those that are numbers under a decimal point and under a decimal comma."""

    text: pa.Array
    with_point: np.ndarray
    with_comma: np.ndarray

    @classmethod
    def of(cls, text: pa.Array) -> "Numerals":
        if not text_bytes(text).isascii():
            for pattern, plain in LOOK_ALIKES.items():
                text = pc.replace_substring_regex(text, pattern, plain)
        with_point = matches(text, WITH_POINT)
        data = text_bytes(text)
        with_comma = matches(text, WITH_COMMA) if b"." in data or b"," in data else with_point
        if b"," not in data:
            return cls(text, with_point, with_comma)
        # Dollars and pounds are not written with decimal commas and three decimals.
        has_thousands_comma = with_point & matches(text, r"^[-+( ]*[$£].*,")
        return cls(text, with_point, with_comma & ~has_thousands_comma)

    @property
    def valid(self) -> np.ndarray:
        return self.with_point | self.with_comma

    @property
    def ambiguous(self) -> np.ndarray:
        """Return a mask of the cells, such as 1,234, whose value depends on the decimal mark."""
        return self.with_point & self.with_comma & matches(self.text, "[.,]")

    def values(self, mark: str) -> np.ndarray:
        """Return each cell's number, or NaN. `mark` decides only the cells that can be read either way."""
        has_decimal_comma = self.with_comma if mark == "," else self.with_comma & ~self.with_point
        text = blanked(self.text, ~self.valid)
        digits = pc.replace_substring_regex(text, r"^[^\d.,]+|[ ']|\D+$", "")
        digits = pc.if_else(
            has_decimal_comma,
            pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", "."),
            pc.replace_substring(digits, ",", ""),
        )
        percent = matches(text, "%")
        if percent.any():
            # Dividing by 100 afterwards would round twice.
            digits = pc.if_else(percent, pc.replace_substring_regex(digits, r"(.)$", r"\1e-2"), digits)
        values = digits.cast(NUMBER).to_numpy(zero_copy_only=False)
        is_negative = matches(text, r"^\D*[-(]|-\D*$")
        return np.where(is_negative, -values, values)
