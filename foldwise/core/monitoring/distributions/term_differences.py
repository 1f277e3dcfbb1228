"""How two samples differ in the terms that a model derives from a date, a text or a place."""

import calendar
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr

from foldwise.core.data.features import Features
from foldwise.core.data.words import Vocabulary, common_words, is_pair, tokens_of
from foldwise.core.monitoring.distributions.differences import Difference, homogeneity, of_levels, of_numbers
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.expressions import Cells, Cycle, DatePart
from foldwise.core.wording import amount

DAYS_IN: dict[Cycle, float] = {"time of day": 1, "weekday": 7, "time of year": 365.25}
STRAY_DATES = 0.05  # This share at each end does not count towards the time that a sample covers.
MOST_TEXTS = 5_000
CELLS_A_SIDE = 4


def of_date(
    before: pd.DataFrame, now: pd.DataFrame, name: str, names: Collection[str], encoding: Encoding
) -> Iterator[Difference]:
    """Yield a difference for each of the date's cycles, and for its span from each other date in `names`."""
    for term in encoding.terms:
        if isinstance(term.expression, DatePart) and term.columns == (name,):
            old, new = (
                _within_whole_cycles(frame, term.expression, encoding.features) for frame in (before, now)
            )
            if len(old) and len(new):
                difference = of_levels(old, new)
                yield replace(difference, text=f"has a {term.cycle} that {difference.text}")
    dates = encoding.features.dates
    for other in dates[: dates.index(name)] if name in dates else ():
        if other in names or (other == encoding.features.time and other in before):
            yield from _of_span(before, now, other, name, encoding.features)


def _within_whole_cycles(frame: pd.DataFrame, part: DatePart, trained: Features) -> pd.Series:
    """Return the hour, weekday or month of the rows within as many whole cycles as they cover.

    One day's rows all have one weekday, and that is no drift. So under one cycle, none are returned.
    """
    features = Features(
        (part.column,), {}, dates=(part.column,), zones=trained.zones, date_ranges=trained.date_ranges
    )
    rows = features.rows(frame, frame.index.to_numpy())
    days = rows.numbers[:, 0]
    first, last = np.nanquantile(days, [STRAY_DATES, 1 - STRAY_DATES], method="nearest")
    covered = (last - first) // DAYS_IN[part.part] * DAYS_IN[part.part]
    values = part.evaluate(Cells(features, rows))[(first <= days) & (days < first + covered)]
    if part.part == "time of day":
        return pd.Series([f"{hour:02}:00 to {hour:02}:59" for hour in range(24)]).take(values.astype(int))
    if part.part == "weekday":
        return pd.Series(list(calendar.day_name)).take(values.astype(int))
    months = np.minimum(values / DAYS_IN[part.part] * 12, 11).astype(int)
    return pd.Series(calendar.month_name[1:]).take(months)


def _of_span(
    before: pd.DataFrame, now: pd.DataFrame, first: str, second: str, features: Features
) -> Iterator[Difference]:
    """Yield the difference in the number of days from the date column `first` to the date column `second`."""
    old, new = (
        features.numbers_of(frame, second) - features.numbers_of(frame, first) for frame in (before, now)
    )
    old, new = (np.sort(days[~np.isnan(days)]) for days in (old, new))
    if len(old) and len(new):
        side = "after" if new.mean() >= 0 else "before"
        typical = old.mean() if side == "after" else -old.mean()
        days = amount(abs(new.mean()))
        text = f"is on average {days} days {side} {first}, compared with {amount(typical)} previously"
        yield replace(next(of_numbers(old, new)), text=text)


def of_text(before: pd.Series, now: pd.Series) -> Iterator[Difference]:
    """Yield the differences in the commonest words, in the share of familiar words, and in length."""
    old = before.sample(min(len(before), MOST_TEXTS), random_state=0)
    new = now.sample(min(len(now), MOST_TEXTS), random_state=0)
    yield from _of_words(old, new)
    yield from _of_familiar_words(old, new)
    old_lengths = np.sort(_lengths(old))
    new_lengths = np.sort(_lengths(new))
    old_mean = amount(old_lengths.mean())
    text = f"has {amount(new_lengths.mean())} words on average, compared with {old_mean} before"
    yield replace(next(of_numbers(old_lengths, new_lengths)), text=text)


def _lengths(texts: pd.Series) -> np.ndarray:
    """Return the number of words in each text."""
    return np.bincount(tokens_of(pa.array(texts.tolist())).text, minlength=len(texts)).astype(np.float64)


def _single_words(texts: pd.Series) -> list[str]:
    return [word for word in common_words(texts) if not is_pair(word)]


def _of_words(before: pd.Series, now: pd.Series) -> Iterator[Difference]:
    """Yield the largest change in the share of the rows that hold a word."""
    words = _single_words(pd.concat([before, now]))
    if not words:
        return
    vocabulary = Vocabulary(words)
    holding = np.array([vocabulary.flags(texts).sign().sum(axis=0) for texts in (before, now)])
    sizes = np.array([len(before), len(now)])
    was, share = holding / sizes[:, None]
    word = np.abs(share - was).argmax()
    p = homogeneity(np.column_stack([holding[:, word], sizes - holding[:, word]]))
    text = f"holds {words[word]!r} in {share[word]:.0%} of the rows, compared with {was[word]:.0%} before"
    yield Difference("values", float(abs(share[word] - was[word])), p * len(words), text)


def _of_familiar_words(before: pd.Series, now: pd.Series) -> Iterator[Difference]:
    """Yield the fall in the share of a text's words that are familiar, as when titles change their language.

    Half of the old rows say which words are familiar, so that the other half are as new to them as `now` is.
    """
    words = _single_words(before.iloc[::2])
    if not words:
        return
    vocabulary = Vocabulary(words)
    # A flag is 1 over the root of the text's length, so their squares add up to that share.
    old, new = (vocabulary.flags(texts).power(2).sum(axis=1) for texts in (before.iloc[1::2], now))
    fall = old.mean() - new.mean()
    noise = np.concatenate([old, new]).std() * np.sqrt(1 / len(old) + 1 / len(new))
    if fall > 0:
        text = f"has {new.mean():.0%} familiar words, compared with {old.mean():.0%} before"
        yield Difference("values", float(fall), float(ndtr(-fall / noise)), text)


def of_place(before: pd.DataFrame, now: pd.DataFrame) -> Iterator[Difference]:
    """Yield the difference over a coarse map. Both frames hold a latitude and a longitude, and no blank."""
    if before.empty or now.empty:
        return
    edges = np.quantile(before, np.arange(1, CELLS_A_SIDE) / CELLS_A_SIDE, axis=0).T

    def cells(frame: pd.DataFrame) -> pd.Series:
        north, east = (np.searchsorted(edges[axis], frame.iloc[:, axis]) for axis in (0, 1))
        return pd.Series(north * CELLS_A_SIDE + east)

    difference = of_levels(cells(before), cells(now))
    text = f"and {before.columns[1]} put {difference.distance:.0%} of the rows in other parts of the map"
    yield replace(difference, text=text)
