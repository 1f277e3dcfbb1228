"""Finds the rows to score that hold a number far outside the training range, be it a code or an amount."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.table import ROUNDING, Table
from foldwise.core.wording import column_amounts, counted, listing

RANGES_BEYOND = 2  # A single row is far outside from this many ranges beyond the training rows.
MOST_ROWS_NAMED = 5


def new_codes(model: Model, table: Table) -> Iterator[str]:
    """Yield a warning for each column with a missing-value code that training never saw."""
    now = table.profile.by_name
    for name, (lower, upper) in model.features.amount_limits.items():
        if lower <= (now[name].low or 0) and (now[name].high or 0) <= upper:
            continue
        cells = (batch[name].to_numpy() for batch in table.batches([name]))
        found = np.concatenate([each[model.features.is_new_code(name, each)] for each in cells])
        if len(found):
            codes = listing([spelling(code) for code in np.unique(found).tolist()])
            yield (
                f"The column {name!r} holds {codes} in {counted(len(found), 'row')}, far from its training "
                "values. The model takes that for a missing value, and scores it as a blank. To keep it as "
                "an amount, train with the kind numeric for this column."
            )


def refuse_repeated_codes(model: Model, table: Table) -> None:
    """Raise InputError if a column repeats a missing-value code that the model would score as an amount."""
    features = model.features
    for name, usual in features.usual_ranges.items():
        column = table.profile.by_name[name]
        if column.low is None or column.high is None:
            continue
        if usual.lower <= column.low and column.high <= usual.upper:
            continue
        outside = np.concatenate([usual.outside(batch[name].to_numpy()) for batch in table.batches([name])])
        found = usual.repeated_codes(outside[~features.is_code(name, outside)], column.high)
        if len(found):
            codes = [spelling(code) for code in np.unique(found).tolist()]
            raise InputError(
                f"{table.profile.origin}: the column {name!r} holds {listing(codes)} in "
                f"{counted(len(found), 'row')}, far from its training values. That looks like a code for a "
                "missing value, which would be scored as an amount. Make those cells blank, or add "
                f"{name}={codes[0]} to the `blanks` of the read settings. If they are amounts, train with "
                "the kind numeric for this column."
            )


def far_rows(model: Model, table: Table, skipped: Collection[str] = ()) -> Iterator[str]:
    """Yield sentences that name the rows, however few, with a number far outside the training range."""
    now = table.profile.by_name
    features = model.features
    for column in model.inputs:
        name = column.name
        new = now[name]
        if column.kind != "numeric" or name in skipped or name not in features.numbers:
            continue
        if name == features.time:  # Time always moves on.
            continue
        low = column.low
        high = column.high
        if low is None or high is None:  # The column was blank throughout.
            continue
        reach = RANGES_BEYOND * (high - low) + ROUNDING * abs(high)
        if new.low is None or new.high is None or (low - reach <= new.low and new.high <= high + reach):
            continue
        cells = (batch[name] for batch in table.batches([name]))
        far = pd.concat(each[(each < low - reach) | (each > high + reach)] for each in cells)
        far = far[~features.is_code(name, far.to_numpy())]
        if len(far):
            rows = listing([str(row + 1) for row in far.index[:MOST_ROWS_NAMED]])
            if len(far) > MOST_ROWS_NAMED:
                rows += " among others"
            usual = " to ".join(column_amounts(low, high))
            example = column_amounts(far.iloc[0])[0]
            yield (
                f"{name} lies far outside the training range of {usual} in "
                f"{counted(len(far), 'row')} (number {rows}), for example at {example}. "
                "The model has seen no such values, so do not rely on those predictions."
            )
