"""Blanks the missing-value codes, such as -999, in a forecast's target and its known and lagged columns."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.data.missing_codes import (
    ROWS_AND_GAPS,
    count_outer_values,
    find_missing_codes,
    find_target_codes,
    is_customary,
)
from foldwise.core.data.roles import matching_names
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note
from foldwise.core.wording import counted, listing

# A customary code outside this range counts even in one row, since a forecast may rest on that row alone.
PLAUSIBLE_AMOUNTS = (-99, 999)


def without_missing_codes(
    rows: pd.DataFrame,
    names: Sequence[str],
    experiment: Experiment,
    history: Mapping[str, np.ndarray] | None = None,
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the rows with blanks for the codes in these columns, and a warning on each such column.

    Planned rows are too few to show a code, so they are judged together with each column's `history`.
    """
    declared = {name for given in experiment.kinds for name in matching_names(given, names)}
    notes = []
    for name in names:
        if name in declared or rows[name].dtype.kind != "f":
            continue
        sizes = count_with_lone_codes(np.append(rows[name], history[name] if history else []))
        find_codes = find_target_codes if name == experiment.target else find_missing_codes
        codes = find_codes(sizes, name)
        is_code = rows[name].isin(codes)
        if is_code.any():
            rows = rows.assign(**{name: rows[name].mask(is_code)})
            message = (
                f"In {name!r}, the forecast takes {listing([spelling(code) for code in codes])} to stand for "
                f"a missing value, and so treats {counted(int(is_code.sum()), 'cell')} as blank. To keep "
                "such a value as an amount, give the column the kind numeric."
            )
            notes.append(Note(message, name, warning=True))
    return rows, notes


def count_with_lone_codes(values: np.ndarray) -> Counter[float]:
    """Return the rows of each outer value, with an implausible code counted as if it were repeated."""
    sizes = count_outer_values(values)
    fewest_rows = min(rows for rows, _ in ROWS_AND_GAPS)
    low, high = PLAUSIBLE_AMOUNTS
    for value, size in sizes.items():
        if is_customary(value) and not low < value < high:
            sizes[value] = max(size, fewest_rows)
    return sizes
