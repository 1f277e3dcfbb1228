"""How the columns of some rows differ from those that a model was trained on."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.champion_comparison import Shift
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distributions.differences import (
    Difference,
    of_blanks,
    of_codes,
    of_levels,
    of_new_levels,
    of_numbers,
)
from foldwise.core.monitoring.distributions.far_rows import far_rows
from foldwise.core.monitoring.distributions.term_differences import of_date, of_place, of_text
from foldwise.core.monitoring.versions.event_features import grow_with_time
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.table import Table
from foldwise.core.wording import listing

# A shift is notable if more than this share of the rows would have to change to make the samples alike.
NOTABLE = 0.1
# The chance that any column of two samples of one process is called shifted.
FALSE_ALARM_RATE = 0.01
FAR_OUTSIDE = 0.01  # Values far outside the old range are notable from this share of the rows.
MOST_SENTENCES = 10
LATEST_SHARE = 0.1  # This share of the training rows counts as the latest.


def shifts(evidence: Evidence, table: Table) -> list[str]:
    """Return sentences on how a table to be scored differs from the training rows, or none if it does not."""
    names = list(evidence.model.features.columns)
    if not table.profile.n_rows:
        return []
    frame = sample_to_compare(evidence, table, [*names, *offset_columns(table.profile.columns)])
    growing = grow_with_time(evidence.data.profile)
    steady = [name for name in names if name not in growing]
    found = compare(evidence.sample.frame, frame, steady, evidence.model.encoding)
    if found and evidence.cases:
        # After a frequency table, the rows may be a list of combinations like its own, or single cases.
        found = compare(evidence.cases.frame, frame, steady, evidence.model.encoding)
    dated = evidence.data.profile.dated_features
    if found and dated:
        # The entities' mix moves on from cutoff to cutoff, and the model has learned from the latest too.
        times = evidence.sample.frame[str(evidence.experiment.time)]
        latest = evidence.sample.frame[times >= times.quantile(1 - LATEST_SHARE, interpolation="lower")]
        unlike_latest = {shift.column for shift in compare(latest, frame, steady, evidence.model.encoding)}
        found = [shift for shift in found if shift.column not in dated or shift.column in unlike_latest]
    sentences = [
        f"These rows differ from the training rows: {shift.text}." for shift in found[:MOST_SENTENCES]
    ]
    rest = [shift.column for shift in found[MOST_SENTENCES:]]
    if rest:
        sentences.append(f"They also differ from the training rows in {listing(rest)}.")
    shifted = {shift.column for shift in found}
    return [*sentences, *islice(far_rows(evidence.model, table, shifted), MOST_SENTENCES)]


def sample_to_compare(evidence: Evidence, table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Return these columns of a seeded sample of the table's rows, about as large as the training sample."""
    random = np.random.default_rng(evidence.experiment.seed)
    share = max(len(evidence.sample.frame), 1_000) / table.profile.n_rows
    return pd.concat([batch[random.random(len(batch)) < share] for batch in table.batches(names)])


def compare(
    before: pd.DataFrame, now: pd.DataFrame, names: Sequence[str], encoding: Encoding, least: float = NOTABLE
) -> list[Shift]:
    """Return the columns that differ by more than `least` and more than chance, the furthest apart first.

    Each is compared as the `encoding` uses it: as a number, a category, a date, a text or a place.
    """
    found = []
    for name in names:
        for difference in _differences(before, now, name, names, encoding):
            notable = difference.distance > (FAR_OUTSIDE if difference.kind == "range" else least)
            if notable and difference.p < FALSE_ALARM_RATE / len(names):
                found.append(Shift(name, difference.distance, f"{name} {difference.text}"))
                break
    return sorted(found, key=lambda shift: -shift.distance)


def _differences(
    before: pd.DataFrame, now: pd.DataFrame, name: str, names: Sequence[str], encoding: Encoding
) -> Iterator[Difference]:
    """Yield the ways in which one of the `names` may differ, the plainest first."""
    features = encoding.features
    old = before[name]
    new = now[name]
    yield from of_blanks(old, new)
    if old.dtype.kind == new.dtype.kind == "f":
        codes = sorted(features.codes_in(before, name) | features.codes_in(now, name))
        if codes:
            yield of_codes(old, new, codes)
            old = old[~old.isin(codes)]
            new = new[~new.isin(codes)]
    old, new = (column.dropna() if column.hasnans else column for column in (old, new))
    if old.empty or new.empty:
        return
    if "M" in (old.dtype.kind, new.dtype.kind):  # Elapsed time always moves on, so it is not compared.
        yield from of_date(before, now, name, names, encoding)
    elif name == features.time:
        return
    elif name in features.words:
        yield from of_text(old, new)
    elif old.dtype.kind == new.dtype.kind == "f" and name not in features.levels:
        yield from of_numbers(np.sort(as_numbers(old)), np.sort(as_numbers(new)))
        for place in map(list, features.places):
            if name == place[0] and place[1] in names:
                yield from of_place(before[place].dropna(), now[place].dropna())
    else:
        if old.nunique() > MOST_LEVELS:
            yield of_new_levels(old, new)
        yield of_levels(old, new)
