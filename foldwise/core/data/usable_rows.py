"""A first look at the table: which rows can be used, and their levels, classes, groups and times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foldwise.core.data.amount_limits import has_amount_limits
from foldwise.core.data.classes import find_classes
from foldwise.core.data.features import BLANK, as_dates, as_numbers, factorize, refuse_rows, spelling
from foldwise.core.data.missing_codes import find_missing_codes
from foldwise.core.data.number_samples import NumberSample
from foldwise.core.data.panels import count_times_before_gap, entity_columns, gap_of, number_entities
from foldwise.core.data.periods import MOST_PERIODS, misordered_periods
from foldwise.core.data.placeholder_dates import is_placeholder_time, real_date_range
from foldwise.core.data.words import common_words
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note, Profile, Table
from foldwise.core.wording import counted, listing

MOST_TEXTS_COUNTED = 100_000  # A longer table's words are counted in evenly spaced rows.


@dataclass(frozen=True)
class UsableRows:
    """The rows that an experiment can use, and what one pass over them found."""

    used: np.ndarray  # A flag for each row of the table.
    blanks: dict[str, int]  # The number of blanks in the used rows, for each feature that has any.
    levels: dict[str, tuple[str, ...]]
    words: dict[str, tuple[str, ...]]  # The vocabulary of each text column in which some words recur.
    classes: tuple[str, ...]
    # These number the used rows from 0, and are None where the experiment has no such column.
    labels: np.ndarray | None
    groups: np.ndarray | None
    times: np.ndarray | None
    entities: np.ndarray | None  # Also None where no entity has two rows.
    closed: np.ndarray | None  # With a gap: for each distinct time, how many lie at least the gap before it.
    notes: tuple[Note, ...]
    date_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # As in `Features`.
    placeholders: dict[str, list[str]] = field(default_factory=dict)  # The placeholder dates of each column.
    missing_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)  # As in `Features`.


def find_usable_rows(
    table: Table,
    experiment: Experiment,
    features: Sequence[str],
    has_classes: bool,
    categories: Sequence[str],
    texts: Sequence[str] = (),
    coded: Sequence[str] = (),
) -> UsableRows:
    """Return the usable rows, with their levels, words, classes, groups and times.

    `coded` names the numbers that are searched for missing-value codes. It reads only those, and categories,
    texts, dates, keys, weights, exposures and columns with blanks. So most numeric tables cost no pass.
    """
    columns = table.profile.by_name

    def incomplete(*names: str | None) -> list[str]:
        return [name for name in names if name and columns[name].missing]

    with_blanks = incomplete(*features)
    named_sizes = {"weight": experiment.weight, "exposure": experiment.exposure}
    sizes = {key: name for key, name in named_sizes.items() if name}
    for key, name in sizes.items():
        if columns[name].kind != "numeric":
            raise InputError(
                f"The {key} {name!r} must hold numbers, and was read as {columns[name].kind}. "
                "Correct its cells, or derive a column of numbers with --query."
            )
    # A feature from a keyed table is blank where there were no rows to summarise, which is no missing cell.
    events = table.profile.event_features
    cells_missing = [name for name in with_blanks if name not in events]
    required = {
        f"a blank target {experiment.target!r}": incomplete(experiment.target),
        f"a blank time {experiment.time!r}": incomplete(experiment.time),
        **{f"a blank {key} {name!r}": incomplete(name) for key, name in sizes.items()},
        "a blank feature (`missing: drop`)": cells_missing if experiment.missing == "drop" else [],
    }
    levels = {name: set[str]() for name in categories}
    sampled_texts = {name: list[pd.Series]() for name in texts}
    days = {name: np.empty(0) for name in features if columns[name].kind == "date"}
    samples = [NumberSample(name) for name in coded]
    sampling_step = -(-table.profile.n_rows // MOST_TEXTS_COUNTED)
    keys = (experiment.target if has_classes else None, experiment.group, experiment.time)
    entity_keys = entity_columns(experiment)
    pieces = {name: list[pd.Series]() for name in (*keys, *entity_keys) if name}
    searched = [*levels, *texts, *days, *coded, *with_blanks]
    wanted = list(dict.fromkeys([*searched, *pieces, *incomplete(experiment.target), *sizes.values()]))

    used = np.ones(table.profile.n_rows, dtype=bool)
    start = 0
    dropped = Counter[str]()
    dropped_days = {}
    if experiment.time and columns[experiment.time].kind == "date" and len(used):
        # A row dated 1900-01-01 would be trained on in every fold, however late it really is.
        times = pd.concat(table.batches([experiment.time]))[experiment.time]
        used = ~is_placeholder_time(times)
        dropped_days[experiment.time] = np.unique(np.floor(as_numbers(times[~used])))
        written = listing(as_dates(dropped_days[experiment.time]))
        dropped[f"a placeholder for the time {experiment.time!r} ({written})"] = int((~used).sum())
    for column in table.profile.columns:
        if column.total_level:
            is_total = pd.concat(table.batches([column.name]))[column.name].eq(column.total_level).to_numpy()
            why = f"{column.total_level!r} in {column.name!r}, which sum other rows"
            dropped[why] = int((used & is_total).sum())
            used &= ~is_total
    blanks = Counter[str]()
    for frame in table.batches(wanted) if wanted else ():
        usable = used[start : start + len(frame)]
        start += len(frame)
        for why, names in required.items():
            lacking = frame[names].isna().any(axis=1).to_numpy() & usable
            dropped[why] += int(lacking.sum())
            usable &= ~lacking
        for key, name in sizes.items():
            values = np.where(usable, frame[name], 1.0)
            numbers = table.profile.row_numbers(np.arange(start - len(frame), start))
            refuse_rows(values < 0, values, numbers - 1, name, key)
            dropped[f"{'an' if key == 'exposure' else 'a'} {key} of 0 in {name!r}"] += int(
                (values == 0).sum()
            )
            usable &= values != 0
        kept = frame if usable.all() else frame[usable]
        blanks.update(kept[with_blanks].isna().sum().to_dict())
        for name, found in levels.items():
            found.update(factorize(kept[name])[1])
        for name, known in days.items():
            days[name] = np.union1d(known, np.floor(as_numbers(kept[name].dropna())))
        for sample in samples:
            sample.add(as_numbers(kept[sample.name]))
        for name, series in pieces.items():
            series.append(kept[name])
        for name, series in sampled_texts.items():
            series.append(kept[name][::sampling_step].copy())

    notes = [
        Note(f"Dropped {counted(n, 'row')} with {why}.", warning=True) for why, n in dropped.items() if n
    ]
    if used.sum() < 2:
        left = counted(int(used.sum()), "usable row")
        cause = " ".join(note.message for note in notes) or "Add rows."
        raise InputError(f"{table.profile.origin} has {left}, and a model needs 2 or more. {cause}")
    key_columns = {name: pd.concat(series, ignore_index=True) for name, series in pieces.items()}
    classes, labels = (
        find_classes(key_columns[str(experiment.target)], experiment) if has_classes else ((), None)
    )
    groups = group_numbers(key_columns[experiment.group]) if experiment.group else None
    words = {name: common_words(pd.concat(series)) for name, series in sampled_texts.items()}
    gap = gap_of(experiment)
    # A dropped placeholder may come again in a row that is scored.
    date_ranges = {
        name: real_date_range(np.union1d(found, dropped_days.get(name, []))) for name, found in days.items()
    }
    placeholders = {
        name: days[name][(days[name] < first) | (days[name] > last)]
        for name, (first, last) in date_ranges.items()
    }
    missing_codes = {each.name: _codes(each, table.profile, experiment) for each in samples}
    return UsableRows(
        used=used,
        blanks={name: int(count) for name, count in blanks.items() if count},
        levels={name: (*sorted(found - {BLANK}), *found & {BLANK}) for name, found in levels.items()},
        words={name: found for name, found in words.items() if found},
        classes=classes,
        labels=labels,
        groups=groups,
        times=_time_ranks(key_columns[experiment.time]) if experiment.time else None,
        entities=number_entities(pd.DataFrame({name: key_columns[name] for name in entity_keys})),
        closed=count_times_before_gap(key_columns[str(experiment.time)], gap) if gap else None,
        notes=tuple(notes),
        date_ranges=date_ranges,
        placeholders={name: as_dates(found) for name, found in placeholders.items() if len(found)},
        missing_codes={name: codes for name, codes in missing_codes.items() if codes},
    )


def _codes(sample: NumberSample, profile: Profile, experiment: Experiment) -> tuple[float, ...]:
    """Return a feature's missing-value codes. A lone one counts only in a number that has limits."""
    if not has_amount_limits(sample.name, profile, experiment):
        return find_missing_codes(sample.sizes, sample.name)
    return sample.codes()


def group_numbers(column: pd.Series) -> np.ndarray:
    """Return the number of each row's group. A row without one is a group of its own."""
    codes, found = pd.factorize(column)
    blank = codes < 0
    codes[blank] = len(found) + np.arange(blank.sum())
    return codes


def _time_ranks(column: pd.Series) -> np.ndarray:
    """Return each row's rank among the distinct times."""
    if column.dtype.kind in "fM":
        times, ranks = np.unique(column.to_numpy(), return_inverse=True)
        if column.dtype.kind == "f" and len(times) <= MOST_PERIODS:
            _require_numeric_order(column, [spelling(time) for time in times.tolist()])
        return ranks
    codes, found = factorize(column)
    _require_numeric_order(column, found)
    # Periods such as 2024-Q3 sort as text. Month names and 3/2024 would be put in a wrong order.
    if len(set(map(len, found))) > 1 or not all(period[:4].isdigit() for period in found):
        raise InputError(
            f"The time column {column.name!r} holds text such as {found[0]!r}, whose order is not known. "
            "Use a column of dates or numbers, or derive one with --query."
        )
    return np.argsort(np.argsort(found))[codes]


def _require_numeric_order(column: pd.Series, cells: Sequence[str]) -> None:
    """Raise InputError if the time column's distinct cells are periods whose digits sort wrongly."""
    error = misordered_periods(str(column.name), cells)
    if error:
        raise InputError(error)
