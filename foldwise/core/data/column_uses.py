"""What a model that can learn from dates, codes, text and places makes of each column."""

import re
from collections.abc import Iterator, Sequence

from foldwise.core.table import Column

MOST_LEVELS = 100  # A category with more is a code.
MOST_TEXTS_AS_CODES = 200_000
NEARLY_ALL = 0.9
FEWEST_NUMERIC_CODES = 5  # Fewer numbers get a bend each from a curve.

# A whole number under such a name stands for something, and measures nothing.
CODE_WORDS = frozenset(
    {"zip", "zipcode", "postcode", "postalcode", "plz", "postleitzahl", "cep", "pincode", "fips", "sku"}
    | {"naics", "sic", "mcc", "isbn", "ean", "upc"}
)
CODE_LAST_WORDS = frozenset({"id", "code"})
LATITUDES = frozenset({"lat", "latitude", "latitud", "breitengrad"})
LONGITUDES = frozenset({"lon", "lng", "long", "longitude", "longitud", "längengrad"})


def words_of_name(name: str) -> list[str]:
    """Return the words of a name such as `pickupLat` or `order_no`, in lower case."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_text(column: Column) -> bool:
    """Return whether the column is read word by word.

    A column with few levels is not, since its words say no more than its levels do.
    """
    if column.kind not in ("category", "text") or column.emails:
        return False
    return (column.spaces or column.unspaced) and (column.kind == "text" or column.distinct > MOST_LEVELS)


def is_category(column: Column, n_rows: int) -> bool:
    """Return whether each of the column's values gets an effect. Texts do only if whole texts repeat."""
    repeats = column.distinct <= NEARLY_ALL * (n_rows - column.missing)
    if is_text(column):
        return repeats and column.distinct <= MOST_TEXTS_AS_CODES
    return column.kind in ("category", "text")


def is_numeric_code(column: Column) -> bool:
    """Return whether the numbers are codes, as postcodes and shop ids are."""
    if column.kind != "numeric" or not column.whole or column.distinct < FEWEST_NUMERIC_CODES:
        return False
    words = words_of_name(column.name) or [""]
    # `zip_income` is an amount, and `billing_zip` is not.
    return words[-1].rstrip("0123456789") in CODE_WORDS | CODE_LAST_WORDS


def is_code(column: Column) -> bool:
    """Return whether a column that is read as levels is a code: it holds numbers, or has many levels."""
    return column.kind == "numeric" or column.distinct > MOST_LEVELS


def places(columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    """Yield each latitude with its longitude: two numbers whose names differ in those words alone."""

    def by_rest_of_name(axis_words: frozenset[str], limit: float) -> dict[tuple[str, ...], str]:
        found = {}
        for column in columns:
            words = words_of_name(column.name)
            is_in_range = max(abs(column.low or 0), abs(column.high or 0)) <= limit
            if column.kind == "numeric" and is_in_range and axis_words.intersection(words):
                found[tuple(word for word in words if word not in axis_words)] = column.name
        return found

    longitudes = by_rest_of_name(LONGITUDES, 360)
    for rest, latitude in by_rest_of_name(LATITUDES, 90).items():
        if longitudes.get(rest, latitude) != latitude:
            yield latitude, longitudes[rest]
