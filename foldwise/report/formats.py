"""Formats numbers, and the user's own text, for people to read."""

import math
import re
from collections.abc import Collection

from foldwise.core.wording import could_be_years

UNDEFINED = "n/a"
# A larger odds ratio means that a class is all but absent on one side. Its size then reflects the penalty
# more than the data.
LARGEST_ODDS_RATIO = 1_000
# Control characters steer a terminal or reorder a line, and XML allows neither them nor lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A run of Hebrew, Arabic or another script that is written from the right, with the gaps within it.
_FROM_THE_RIGHT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_FROM_THE_RIGHT}](?:[ _-]?[{_FROM_THE_RIGHT}])*")


def printable(text: object, *, lines: bool = False) -> str:
    """Return the text with its control characters replaced.

    `lines` keeps line breaks and tabs, which a command may need.
    """

    def replacement(found: re.Match[str]) -> str:
        return found[0] if lines and found[0] in "\n\t" else " " if found[0].isspace() else "\ufffd"

    return UNPRINTABLE.sub(replacement, str(text))


def in_reading_order(text: str) -> str:
    """Return the text with a left-to-right mark after each run of right-to-left script.

    The mark keeps the run from reversing the signs and numbers that follow it.
    """
    return RIGHT_TO_LEFT.sub("\\g<0>\u200e", text)


def capitalized(text: str) -> str:
    """Return the text with its first letter in upper case. Unlike str.capitalize, it keeps "ROC AUC"."""
    return text[:1].upper() + text[1:]


def number(value: float | None, digits: int = 4, *, signed: bool = False) -> str:
    """Return the value to `digits` significant digits. A whole part below 1e12 is written out in full."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    if math.isinf(value):
        return f"{value:{sign}}".replace("inf", "∞")
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:{sign},.0f}"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:{sign},.{digits}g}")


def column_numbers(values: Collection[float], digits: int = 4) -> list[str]:
    """Return values of one column as `number` writes them, with no thousands separator in years."""
    words = [number(value, digits) for value in values]
    return [word.replace(",", "") for word in words] if could_be_years(values) else words


def score(value: float | None) -> str:
    """Return a metric as text. One of ordinary size gets three decimals, so that a column lines up."""
    if value is not None and 0.0005 <= abs(value) < 10:
        return f"{value:.3f}"
    return "0.000" if value == 0 else number(value, 4 if value and abs(value) >= 10 else 2)


def relativity(coefficient: float | None) -> str:
    """Return exp(coefficient) as text. A factor near 1 gets enough digits to tell it from 1."""
    if coefficient is None or not math.isfinite(coefficient):
        return UNDEFINED
    digits = 4 if not coefficient else min(max(4, 2 - math.floor(math.log10(abs(coefficient)))), 12)
    return number(math.exp(coefficient) if coefficient < 700 else math.inf, digits)


def factor(logarithm: float, *, is_odds_ratio: bool) -> str:
    """Return exp(logarithm) after a multiplication sign. An extreme odds ratio is given only as a bound."""
    if is_odds_ratio and logarithm > math.log(LARGEST_ODDS_RATIO):
        return f">\u00d7{LARGEST_ODDS_RATIO:,}"
    if is_odds_ratio and logarithm < -math.log(LARGEST_ODDS_RATIO):
        return f"<\u00d7{1 / LARGEST_ODDS_RATIO}"
    return f"\u00d7{number(math.exp(min(logarithm, 700)), 3)}"


def p_value(value: float | None) -> str:
    """Return a p-value to three decimals, or as `<0.001`."""
    return "<0.001" if value is not None and value < 0.001 else score(value)


def percent(share: float) -> str:
    """Return a share as a whole percentage, but never round a few rows to 0%, or nearly all to 100%."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def setting(value: object) -> str:
    """Return the value of a model's setting as text."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {setting(item)}" for key, item in value.items())
    if isinstance(value, float) and value != math.inf:
        return number(value)
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:,}" if isinstance(value, int) else str(value)
