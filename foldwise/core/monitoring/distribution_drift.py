"""How the columns of some rows differ from those that a model was trained on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtrc, kolmogorov

from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.champion_comparison import Shift
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import ROUNDING, Table
from foldwise.core.wording import amount, counted, listing

# The share of the rows that would have to change for two columns to be alike.
NOTABLE = 0.1
# The chance that any column of two samples of one process is called shifted.
FALSE_ALARMS = 0.01
FAR_OUTSIDE = 0.01
RANGES_BEYOND = 2  # A single row is far outside from this many ranges beyond the training rows.
MOST_SENTENCES = 10


@dataclass(frozen=True)
class _Difference:
    kind: Literal["values", "range", "blanks"]
    distance: float
    p: float
    text: str


def shifts(evidence: Evidence, table: Table) -> list[str]:
    """Sentences on how a table to be scored is unlike the training rows. Empty when it is alike."""
    names, n = list(evidence.model.features.columns), table.profile.n_rows
    if not n:
        return []
    random = np.random.default_rng(evidence.experiment.seed)
    share = max(len(evidence.sample.frame), 1_000) / n
    frame = pd.concat([batch[random.random(len(batch)) < share] for batch in table.batches(names)])
    found = compare(evidence.sample.frame, frame, names)
    sentences = [f"Unlike the training rows, {shift.text}." for shift in found[:MOST_SENTENCES]]
    if rest := [shift.column for shift in found[MOST_SENTENCES:]]:
        sentences.append(f"The training rows also differ in {listing(rest)}.")
    shifted = {shift.column for shift in found}
    return [*sentences, *islice(_far_rows(evidence, table, shifted), MOST_SENTENCES)]


def _far_rows(evidence: Evidence, table: Table, skipped: Collection[str]) -> Iterator[str]:
    """Sentences that name the rows, however few, with a number far beyond those of the training table."""
    now = table.profile.by_name
    for column in evidence.model.inputs:
        name, new = column.name, now[column.name]
        if column.kind != "numeric" or name in skipped or name not in evidence.model.features.columns:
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
        if len(far):
            rows = listing([str(row + 1) for row in far.index[:5]]) + (
                " among others" if len(far) > 5 else ""
            )
            yield (
                f"{name} lies far outside the {amount(low)} to {amount(high)} of the training rows in "
                f"{counted(len(far), 'row')} (number {rows}), as with {amount(far.iloc[0])}. "
                "The model has seen nothing like it, so do not rely on the score."
            )


def compare(
    before: pd.DataFrame, now: pd.DataFrame, names: Sequence[str], least: float = NOTABLE
) -> list[Shift]:
    """The columns that differ by more than `least` and more than chance, the furthest apart first."""
    found = []
    for name in names:
        for difference in _differences(before[name], now[name]):
            notable = difference.distance > (FAR_OUTSIDE if difference.kind == "range" else least)
            if notable and difference.p < FALSE_ALARMS / len(names):
                found.append(Shift(name, difference.distance, f"{name} {difference.text}"))
                break
    return sorted(found, key=lambda shift: -shift.distance)


def _differences(before: pd.Series, now: pd.Series) -> Iterator[_Difference]:
    blank_before, blank_now = before.isna().to_numpy(), now.isna().to_numpy()
    if blank_before.any() or blank_now.any():
        was, rate = blank_before.mean(), blank_now.mean()
        counts = np.array([np.bincount(blank, minlength=2) for blank in (blank_before, blank_now)])
        # A change in the share of blanks counts double, since they are filled with a guess.
        text = f"is blank in {rate:.0%} of the rows, against {was:.0%}"
        yield _Difference("blanks", min(2 * abs(rate - was), 1.0), _homogeneity(counts), text)
    # Dates move on by their nature.
    if blank_before.all() or blank_now.all() or "M" in (before.dtype.kind, now.dtype.kind):
        return
    if before.dtype.kind == now.dtype.kind == "f":
        yield from _of_numbers(
            np.sort(as_numbers(before)[~blank_before]), np.sort(as_numbers(now)[~blank_now])
        )
    else:
        yield _of_levels(before[~blank_before], now[~blank_now])


def _of_numbers(before: np.ndarray, now: np.ndarray) -> Iterator[_Difference]:
    """The Kolmogorov-Smirnov distance (scipy.stats loads slowly), and the few wild values that it misses."""
    both, m, n = np.concatenate([before, now]), len(before), len(now)
    distance = np.abs(
        np.searchsorted(before, both, "right") / m - np.searchsorted(now, both, "right") / n
    ).max()
    text = (
        f"has a mean of {amount(now.mean())} and a deviation of {amount(now.std())}, "
        f"against {amount(before.mean())} and {amount(before.std())}"
    )
    if before.std() and now.std() and before.mean():
        factor = now.std() / before.std()
        if not 0.2 < factor < 5 and 0.8 < now.mean() / before.mean() / factor < 1.25:
            text += f", as if it had been multiplied by {amount(float(f'{factor:.1g}'))} in a change of unit"
    yield _Difference("values", float(distance), float(kolmogorov(distance * np.sqrt(m * n / (m + n)))), text)
    width = before[-1] - before[0]
    if far := int(((now < before[0] - width) | (now > before[-1] + width)).sum()):
        text = f"lies far outside {amount(before[0])} to {amount(before[-1])} in {far / n:.0%} of the rows"
        yield _Difference("range", far / n, float(bdtrc(far - 1, n, 1 / (m + 1))), text)


def _of_levels(before: pd.Series, now: pd.Series) -> _Difference:
    """The total variation distance. Rare levels count as one, or noise alone would make it large."""
    counts = pd.DataFrame(
        {"before": before.astype("str").value_counts(), "now": now.astype("str").value_counts()}
    )
    counts = counts.fillna(0).sort_index()
    shares = counts / counts.sum()
    level = (shares["now"] - shares["before"]).abs().idxmax()
    text = f"is {level!r} in {shares['now'][level]:.0%} of the rows, against {shares['before'][level]:.0%}"
    table = counts.to_numpy().T
    rare = table.sum(axis=0) * table.sum(axis=1).min() / table.sum() < 5
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    distance = np.abs(table[0] / table[0].sum() - table[1] / table[1].sum()).sum() / 2
    return _Difference("values", float(distance), _homogeneity(table), text)


def _homogeneity(counts: np.ndarray) -> float:
    """The p-value of a G test that two rows of counts have the same shares (scipy.stats loads slowly)."""
    counts = counts[:, counts.sum(axis=0) > 0]
    if counts.shape[1] < 2:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * (counts * np.log(np.where(counts > 0, counts, 1) / expected)).sum()
    return float(chdtrc(counts.shape[1] - 1, max(statistic, 0)))
