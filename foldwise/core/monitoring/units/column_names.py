"""What a column's name says of the quantity that it holds."""

import re

_MONEY = (
    r"\w*(?:price|cost|charge|revenue|income|salary|spend|payment)s?"
    "|(?:fee|fare|rent|wage|tariff|premium|bill|amount|balance|profit)s?|paid|usd|eur|gbp"
)
# A price is steady, so a leap in it suggests a currency. Other money, such as spending, can really leap.
PRICE_NAMES = re.compile(r"price|(?<![a-z])(?:fare|fee|tariff|rent)s?(?![a-z])", re.IGNORECASE)
SPENDING_NAMES = re.compile(
    r"spend|budget|marketing|advert|campaign|impression|(?<![a-z])ads?_", re.IGNORECASE
)
TEMPERATURE_NAMES = re.compile(r"temp(?![olt])|celsius|fahrenheit|kelvin|degree(?!s?.?day)|°", re.IGNORECASE)


def is_money(name: str) -> bool:
    """Return whether a column of this name is likely to hold money, which can rise by any factor."""
    return has_word(name, _MONEY)


def has_word(name: str, pattern: str) -> bool:
    """Return whether the pattern matches a whole word of a name such as `net_weight` or `netWeight`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    return bool(re.search(rf"\b(?:{pattern})\b", words))
