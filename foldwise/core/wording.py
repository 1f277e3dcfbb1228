"""How findings and reports spell lists, metrics, flags and names in SQL."""

import math
import shlex
from collections.abc import Collection, Iterable, Sequence

METRIC_NAMES = {
    "r2": "R2",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "mase": "MASE",
    "d2": "D2",
    "d2_pinball": "D2 (pinball)",
    "pinball": "pinball loss",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "brier": "Brier score",
    "calinski_harabasz": "Calinski-Harabasz index",
}

FIRST_YEAR = 1500
LAST_YEAR = 2500
MOST_DECIMALS = 12


def metric_name(metric: str) -> str:
    """Return a metric's name as a sentence writes it, such as `ROC AUC` for `roc_auc`."""
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def listing(items: Sequence[object], most: int = 5, total: int | None = None) -> str:
    """Return the items as `a, b and c`, or as `a, b and 4 more` if there are over `most`.

    `total` is the number of all items, where `items` holds only the first of them.
    """
    words = [str(item) for item in items[:most]]
    total = total or len(items)
    if total > len(words):
        words.append(f"{total - len(words):,} more")
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def joined(clauses: Sequence[str], most: int) -> str:
    """Return the clauses as `a; b`, or as `a; b; and 4 more` if there are over `most`."""
    more = [f"and {len(clauses) - most:,} more"] if len(clauses) > most else []
    return "; ".join([*clauses[:most], *more])


def excerpt(text: str, most: int) -> str:
    """Return the text on one line, cut to `most` characters with an ellipsis if it is longer."""
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 1].rstrip() + "…"


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in `1 row` or `1,200 rows`."""
    return f"{count:,} {plural(noun, count)}"


def plural(noun: str, count: int) -> str:
    """Return the noun as it is for a count of 1, and otherwise with an s."""
    return noun if count == 1 else f"{noun}s"


def row_list(rows: Sequence[int], total: int | None = None) -> str:
    """Return the rows' numbers as `row 3` or `rows 3, 8 and 12`. `total` is as for `listing`."""
    return f"{plural('row', total or len(rows))} {listing(rows, total=total)}"


def sentences(clauses: Sequence[str], most: int) -> str:
    """Return each of the first `most` clauses as a sentence, and then say how many were left out."""
    n_more = len(clauses) - most
    more = [f"The same holds in {counted(n_more, 'more case')}"] if n_more > 0 else []
    return " ".join(f"{clause}." for clause in [*clauses[:most], *more])


def flags(flag: str, values: Iterable[str]) -> str:
    """Return the flag once for each value, quoted for a shell."""
    return " ".join(f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}" for value in values)


def quoted(name: str) -> str:
    """Return a column's or a table's name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def amount(value: float) -> str:
    """Return a number with about three significant digits or, from 100 to 1e12, as a whole number."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def percent(limit: float) -> str:
    """Return a limit as a percentage with all its digits, as in `5%` or `0.25%`."""
    return f"{100 * limit:.12g}%"


def distinct_texts(value: float, limit: float, decimals: int = 3) -> tuple[str, str]:
    """Return a value and a computed limit as text, with more decimals if they would look equal."""
    while decimals < MOST_DECIMALS and value != limit and round(value, decimals) == round(limit, decimals):
        decimals += 1
    return f"{value:.{decimals}f}", f"{limit:.{decimals}f}"


def could_be_years(values: Iterable[float]) -> bool:
    """Return whether these values of one column may all be years, which take no thousands separator.

    A price or an area in that range reads as well without one, so the column's name is not consulted.
    """
    known = [value for value in values if math.isfinite(value)]
    return bool(known) and all(FIRST_YEAR <= value <= LAST_YEAR for value in known)


def column_amounts(*values: float) -> list[str]:
    """Return values of one column as `amount` writes them, or else as years."""
    return [f"{value:.0f}" if could_be_years(values) else amount(value) for value in values]


def told_apart(values: Collection[float], digits: int = 3) -> list[str]:
    """Return the values as text, with more than `digits` digits if so few would hide how they differ."""
    known = [float(value) for value in values if math.isfinite(value)] or [0.0]
    value_range = max(known) - min(known)
    if value_range:
        digits = min(max(digits, math.ceil(math.log10(max(map(abs, known)) / value_range)) + 2), 12)
    comma = "" if could_be_years(values) else ","
    return [
        f"{value:{comma}.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:{comma}.{digits}g}"
        for value in values
    ]
