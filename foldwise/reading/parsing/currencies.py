"""Tells currencies apart. Amounts are never converted, so a column must not mix currencies."""

from collections.abc import Collection
from itertools import combinations

# The currencies that each sign can stand for. A code such as EUR stands for itself.
CURRENCIES_BY_SIGN = {
    "$": {"USD", "CAD", "AUD", "NZD", "MXN", "BRL"},
    "US$": {"USD"},
    "C$": {"CAD"},
    "CA$": {"CAD"},
    "A$": {"AUD"},
    "AU$": {"AUD"},
    "NZ$": {"NZD"},
    "MX$": {"MXN"},
    "R$": {"BRL"},
    "€": {"EUR"},
    "£": {"GBP"},
    "¥": {"JPY", "CNY"},
    "\N{FULLWIDTH YEN SIGN}": {"JPY", "CNY"},
    "₹": {"INR"},
    "kr": {"SEK", "NOK", "DKK"},
    "zł": {"PLN"},
    "Kč": {"CZK"},
    "Ft": {"HUF"},
}


def are_different(signs: Collection[str]) -> bool:
    """Return whether any two of these signs must mean different currencies. € and EUR do not."""
    meanings = [CURRENCIES_BY_SIGN.get(sign, {sign}) for sign in signs]
    return any(first.isdisjoint(second) for first, second in combinations(meanings, 2))
