"""A column in which some rows lie far beyond all others, and the filter that leaves them out."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.core.checks.remedy import Remedy, query_over
from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import quoted

LEAST_GAP = 0.5  # Between these rows and the others, as a share of the others' range.
MOST_COLUMNS = 200


def extreme_column(evidence: Evidence, rows: Sequence[int]) -> tuple[str, str, str] | None:
    """Return the column in which these rows lie furthest beyond all others, or None if there is none.

    It comes with an operator and a bound that all other rows meet, as in ("price", "<", "5000"). `rows` are
    row numbers, and must all be in the sample.
    """
    sample = evidence.sample
    is_named = np.isin(sample.outcomes.rows, rows)
    if not len(rows) or is_named.sum() < len(rows) or is_named.all():
        return None
    widest = LEAST_GAP
    found = None
    for name in filter(None, (*evidence.model.features.numbers[:MOST_COLUMNS], evidence.experiment.target)):
        if sample.frame[name].dtype.kind != "f":
            continue
        values = as_numbers(sample.frame[name])
        own = values[is_named]
        others = values[~is_named & ~np.isnan(values)]
        span = np.ptp(others) if len(others) else 0
        if not span:
            continue
        for sign, near, far in (("<", others.max(), own.min()), (">", others.min(), own.max())):
            gap = (far - near if sign == "<" else near - far) / span
            if gap > widest:
                digits = 1 - int(np.floor(np.log10(gap * span)))
                widest = gap
                found = (name, sign, f"{round((near + far) / 2, digits):.{max(digits, 0)}f}")
    return found


def row_filter_remedies(evidence: Evidence, rows: Sequence[int]) -> Iterator[Remedy]:
    """Yield a remedy that leaves these rows out by their value in the column where they stand apart.

    A filter by row number would drop other rows from the next export.
    """
    found = extreme_column(evidence, rows)
    if found is None:
        return
    name, sign, bound = found
    column = quoted(name)
    beyond = np.greater_equal if sign == "<" else np.less_equal
    side = "more" if sign == "<" else "less"
    yield Remedy(
        f"dropping the rows where {name} is {bound} or {side} (if they are errors)",
        {"query": query_over(evidence, "*", f"WHERE {column} {sign} {bound} OR {column} IS NULL")},
        lambda frame: frame[~beyond(frame[name], float(bound))],
    )
