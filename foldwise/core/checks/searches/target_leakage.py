"""Single columns that explain nearly all of the target, as a leak does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import betainc, chdtrc, entr

from foldwise.core.checks.searches.marker_words import WordOccurrences, mapping_words, words_of
from foldwise.core.checks.searches.sampling import some_rows
from foldwise.core.data.features import BLANK
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.steps.dates import MOST_DATES_WITH_SPANS

# The chance that any column of a table of noise is named.
FALSE_ALARM_RATE = 1e-4
ROWS_SCREENED = 400
MOST_ROUGHNESS = 0.4
MOST_SUSPECTS = 200
MOST_CODES = 30  # A number with no more values than this may be a code for a category.
# In a short table two columns that both grow with time are in the same order.
FEWEST_ROWS_FOR_RANKS = 100
FEWEST_FILLED_ROWS = 30
# A number with less of its variance than this within the classes is a noisy copy of them.
WITHIN_CLASS_SHARE_OF_A_COPY = 0.02
UNEXPLAINED_IF_SEPARABLE = 0.3  # Classes are easy to tell apart when the other columns leave less than this.


@dataclass(frozen=True)
class LeakSuspect:
    """One or more columns that explain nearly all of the target, and so may be a leak."""

    columns: tuple[str, ...]
    unexplained: float  # The share of the target's variance that they leave.
    how: str  # What they do to the target, to follow their names.
    caveat: str | None = None  # Why this may be honest after all.


def single_column_suspects(evidence: Evidence, most_unexplained: float) -> list[LeakSuspect]:
    """Return each feature that leaves under `most_unexplained` of the target's variance, beyond chance.

    The time between two dates counts as a feature too. The one that leaves least comes first.
    """
    rows = evidence.sampled_rows
    features = evidence.model.features
    target = _Target(evidence, FALSE_ALARM_RATE / len(features.columns))
    found: list[LeakSuspect] = []
    for name, codes in zip(features.levels, rows.codes.T, strict=True):
        found += target.by_level(name, codes, codes == _blank_code(features.levels[name]))
    for j in _smooth_numbers(evidence, most_unexplained):
        if evidence.data.roles[features.numbers[j]].name != "time":  # When a row happens is always known.
            found += target.by_number(features.numbers[j], rows.numbers[:, j])
    for words in words_of(evidence):
        found += target.by_words(words)
    # A date that gives the target away by itself, as by its blanks, would do so in each of its spans too.
    alone = {each.columns[0] for each in found if each.unexplained < most_unexplained}
    dates = [name for name in features.dates if name not in alone]
    cells = Cells(features, rows)
    for first, second in combinations(dates[:MOST_DATES_WITH_SPANS], 2):
        found += target.by_span(first, second, cells.numbers(second) - cells.numbers(first))
    best: dict[tuple[str, ...], LeakSuspect] = {}
    for suspect in sorted(found, key=lambda each: (each.caveat is not None, each.unexplained)):
        if suspect.unexplained < most_unexplained:
            best.setdefault(suspect.columns, suspect)
    return _with_separability_caveats(
        evidence, sorted(best.values(), key=lambda each: each.unexplained), target.separating
    )


def _blank_code(levels: tuple[str, ...]) -> int:
    """Return the code of the blank level, or a code that no row has if there is no such level."""
    return len(levels) - 1 if levels[-1] == BLANK else len(levels)


def _smooth_numbers(evidence: Evidence, most_unexplained: float) -> np.ndarray:
    """Return the positions of the numeric features along which the target changes smoothly.

    This is a quick screen, on a few rows that span the target's range.
    """
    rows = evidence.sampled_rows
    random = np.random.default_rng(evidence.experiment.seed)
    order = np.argsort(rows.y)
    n = len(rows)
    if evidence.task.has_classes:
        members = np.split(order, np.cumsum(np.bincount(rows.y))[:-1])
        each = max(ROWS_SCREENED // len(members), 20)
        chosen = np.concatenate([random.permutation(part)[:each] for part in members])
    else:
        spaced = np.linspace(0, n - 1, ROWS_SCREENED).astype(np.intp)
        chosen = order[np.unique(np.r_[spaced, : min(n, 20), max(n - 20, 0) : n])]
    # Shuffled, or the order within a column's ties would be that of the target.
    chosen = random.permutation(chosen)
    X = np.ascontiguousarray(rows.numbers[chosen].T)
    y = rows.y[chosen]
    along = np.argsort(X, axis=1)
    if evidence.task.has_classes:
        steps = np.diff(y[along]) != 0
        usual_step = 1 - np.square(np.bincount(y) / len(y)).sum()
    else:
        ranks = _ranks(y)
        steps = np.square(np.diff(ranks[along]))
        usual_step = 2 * ranks.var()
    pairs = (~np.isnan(X)).sum(axis=1) - 1
    is_between_filled_rows = np.arange(len(y) - 1) < pairs[:, None]
    filled_step = (steps * is_between_filled_rows).sum(axis=1) / np.maximum(pairs, 1)
    roughness = np.minimum(steps.mean(axis=1), np.where(pairs >= 10, filled_step, np.inf)) / (
        usual_step or 1.0
    )
    if not evidence.task.has_classes:
        # A copy with noise of a target that is mostly zero is smooth in value, though not in rank.
        values = (y - y.mean()) / (y.std() or 1.0)
        roughness = np.minimum(roughness, np.square(np.diff(values[along])).mean(axis=1) / 2)
    smoothest = np.argsort(roughness, kind="stable")[:MOST_SUSPECTS]
    return smoothest[roughness[smoothest] < max(MOST_ROUGHNESS, 2 * most_unexplained) + 6 / len(y)]


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank().to_numpy()


def _unexplained(x: np.ndarray, y: np.ndarray) -> float:
    """Return the share of y's variance that a straight line on x leaves. Both have shape (n_rows,)."""
    x = x - x.mean()
    y = y - y.mean()
    if not x.any() or not y.any():
        return 1.0
    x = x / np.abs(x).max()
    y = y / np.abs(y).max()
    return float(np.square(y - x * (x @ y) / (x @ x)).sum() / (y @ y))


class _Target:
    """The sample's target, with a test for each way in which a column can give it away.

    `chance` is the significance level of each test. Arguments that are arrays have shape (n_rows,).
    """

    def __init__(self, evidence: Evidence, chance: float) -> None:
        self.y = evidence.sampled_rows.y
        self.features = evidence.model.features
        self.chance = chance
        self.name = self.features.target
        self.classes = len(self.features.classes)
        self.separating: set[str] = set()  # Numbers that split the classes, as a good measurement might.

    def by_level(self, name: str, codes: np.ndarray, blank: np.ndarray) -> Iterator[LeakSuspect]:
        """Yield how well a category's blanks, and its levels, determine the target."""
        left = self._within(blank.astype(np.intp)) if blank.any() else 1.0
        if left < 1:
            commonest = self.features.classes[np.bincount(self.y[blank]).argmax()] if self.classes else None
            how = (
                f"is blank almost exactly when {self.name} is {commonest!r}"
                if commonest
                else f"reveals {self.name} by whether it is blank"
            )
            yield LeakSuspect((name,), left, how)
        yield LeakSuspect((name,), self._within(codes), f"has values that each nearly determine {self.name}")

    def by_number(self, name: str, x: np.ndarray) -> Iterator[LeakSuspect]:
        """Yield how well a number determines the target: by ranges, as a copy, or as a code."""
        blank = np.isnan(x)
        codes, values = pd.factorize(x, use_na_sentinel=False)
        if self.classes:
            yield from self.by_level(
                name, codes if len(values) <= MOST_CODES else np.zeros_like(codes), blank
            )
            ranges = np.zeros(len(x), dtype=np.intp)
            ranges[~blank] = 1 + self._ranges(x[~blank], self.y[~blank])
            left = self._within(ranges)
            spreads = pd.Series(x).groupby(self.y).std()
            if (
                not blank.any()
                and spreads.min() > 0
                and self._share_within_classes(x) > WITHIN_CLASS_SHARE_OF_A_COPY
            ):
                self.separating.add(name)
            yield LeakSuspect((name,), left, f"separates the classes of {self.name} by simple cut-offs")
            return
        if not blank.any():
            yield self._copy(name, x, self.y)
        elif (~blank).sum() >= FEWEST_FILLED_ROWS:
            copy = self._copy(name, x[~blank], self.y[~blank])
            caveat = f"it is blank in {blank.mean():.0%} of the rows" if blank.mean() > 0.5 else copy.caveat
            yield replace(copy, how=f"{copy.how} wherever it is not blank", caveat=caveat)
        if len(values) <= MOST_CODES:
            yield from self.by_level(name, codes, blank)

    def by_words(self, words: WordOccurrences) -> Iterator[LeakSuspect]:
        """Yield how well a text's words determine a target that has few values."""
        values, classes = np.unique(self.y, return_inverse=True)
        chosen = mapping_words(words, classes) if len(values) <= MOST_CODES else []
        if not chosen:
            return
        codes = np.zeros(len(self.y), dtype=np.intp)
        for code, word in enumerate(chosen, 1):
            codes[words.rows_with(word)] = code
        how = f"reveals {self.name} by whether it {words.named(chosen)}"
        yield LeakSuspect((words.column,), self._within(codes), how)

    def by_span(self, first: str, second: str, days: np.ndarray) -> Iterator[LeakSuspect]:
        """Yield what the days between two dates give away."""
        if np.isnan(days).all():
            return
        for found in self.by_number(f"{first} to {second}", days):
            yield replace(
                found, columns=(first, second), how=f"are separated by a time span that {found.how}"
            )

    def _within(self, codes: np.ndarray) -> float:
        """Return the share of the target's variance within these levels, or 1 if chance could do as well.

        For classes it is the share of the Gini impurity. It is adjusted for the number of levels.
        """
        sizes = np.bincount(codes)
        n = len(codes)
        count = np.count_nonzero(sizes)
        if not 1 < count <= n / 2:
            return 1.0
        if self.classes:
            table = np.bincount(codes * self.classes + self.y, minlength=len(sizes) * self.classes)
            table = table.reshape(-1, self.classes)
            totals = table.sum(axis=0)
            spread = n - totals @ totals / n
            left = (n - (np.square(table).sum(axis=1) / np.maximum(sizes, 1)).sum()) / spread if spread else 1
            p_value = chdtrc(
                (count - 1) * (self.classes - 1), 2 * n * entr(totals / n).sum() * max(1 - left, 0)
            )
        else:
            y = self.y - self.y.mean()
            means = np.bincount(codes, y) / np.maximum(sizes, 1)
            left = min(np.square(y - means[codes]).sum() / (y @ y), 1) if y.any() else 1
            # One far value with a level of its own would otherwise pass for a mapping.
            inner = _without_extremes(y)
            if np.square(y - means[codes])[inner].mean() > 0.5 * y[inner].var() > 0:
                return 1.0
            p_value = betainc((n - count) / 2, (count - 1) / 2, left)
        return float(max(left, 0) * (n - 1) / (n - count)) if p_value < self.chance else 1.0

    def _share_within_classes(self, x: np.ndarray) -> float:
        """Return the share of a number's variance that lies within the classes."""
        means = np.bincount(self.y, x) / np.maximum(np.bincount(self.y), 1)
        return float(np.mean(np.square(x - means[self.y])) / x.var())

    def _ranges(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the number of the range of `x` in which each row lies.

        There are at most as many ranges as classes, cut where the Gini impurity falls most.
        """
        order = np.argsort(x)
        ends = np.r_[0, np.flatnonzero(np.diff(x[order])) + 1, len(x)]
        flags = y[order, None] == np.arange(self.classes)
        counts = np.vstack([np.zeros(self.classes), np.cumsum(flags, axis=0)])[ends]

        def purity(part: np.ndarray) -> np.ndarray:
            return np.square(part).sum(axis=-1) / np.maximum(part.sum(axis=-1), 1)

        def best_cut(low: int, high: int) -> tuple[float, int, int, int]:
            inner = counts[low : high + 1]
            gains = purity(inner - inner[0]) + purity(inner[-1] - inner) - purity(inner[-1] - inner[0])
            return gains.max(), low, low + int(gains.argmax()), high

        pending = [best_cut(0, len(ends) - 1)]
        ranges = np.zeros(len(x), dtype=np.intp)
        while len(pending) < self.classes:
            best = max(pending)
            gain, low, cut, high = best
            if gain <= 1e-9:
                break
            pending.remove(best)
            pending += [best_cut(low, cut), best_cut(cut, high)]
            ranges[order[ends[cut] :]] += 1
        return ranges

    def _copy(self, name: str, x: np.ndarray, y: np.ndarray) -> LeakSuspect:
        """Return how closely `x` follows `y`: in a straight line, by rank, by logarithm or as a power."""
        forms = [(f"is almost a linear function of {self.name}", x, y)]
        if len(y) >= FEWEST_ROWS_FOR_RANKS:
            forms.append((f"ranks the rows almost as {self.name} does", _ranks(x), _ranks(y)))
        if y.min() > 0:
            forms.append((f"is almost a linear function of log({self.name})", x, np.log(y)))
        if y.min() > 0 and x.min() > 0:
            forms.append((f"is almost a power of {self.name}", np.log(x), np.log(y)))
        # The straight line is preferred, unless another form leaves far less unexplained.
        unexplained = [_unexplained(a, b) for _, a, b in forms]
        is_straight = unexplained[0] < max(4 * min(unexplained), 1e-12) and not unexplained[0] > 1e-3 > min(
            unexplained
        )
        best = 0 if is_straight else np.argmin(unexplained)
        how, a, b = forms[best]
        left = unexplained[best]
        # A row of totals makes any two columns look like copies.
        inner = _without_extremes(b)
        rests_on_extremes = np.ptp(b[inner]) > 0 and _unexplained(a[inner], b[inner]) > max(0.25, 5 * left)
        if len(y) < 4 or rests_on_extremes or betainc((len(y) - 2) / 2, 0.5, min(left, 1)) > self.chance:
            left = 1.0
        return LeakSuspect((name,), left, how)


def _without_extremes(y: np.ndarray) -> np.ndarray:
    """Return the positions of all values but the few that lie furthest from the median."""
    kept = len(y) - max(len(y) // 1_000, min(len(y) // 10, 2))
    return np.argpartition(np.abs(y - np.median(y)), kept - 1)[:kept]


def _with_separability_caveats(
    evidence: Evidence, found: list[LeakSuspect], separating: set[str]
) -> list[LeakSuspect]:
    """Return `found`, with a `caveat` on each separating number if other columns separate the classes too."""
    if not any(each.columns[0] in separating for each in found):
        return found
    named = {each.columns[0] for each in found}
    encoding = evidence.model.encoding.plain()
    rows = evidence.sampled_rows[some_rows(evidence, 2_000)]
    is_other_term = np.array([named.isdisjoint(term.columns) for term in encoding.terms], bool)
    X = encoding.apply(rows)[:, is_other_term]
    n, p = X.shape
    if 2 * p > n:
        return found
    flags = rows.y[:, None] == np.unique(rows.y)
    X = X - X.mean(axis=0)
    Y = flags - flags.mean(axis=0)
    residuals = Y - X @ np.linalg.lstsq(X, Y)[0]
    left = np.square(residuals).sum() / np.square(Y).sum() * (n - 1) / (n - 1 - p)
    # A straight line can tell only two classes apart, so more of them leave more whatever the columns.
    if p and left > 1 - (1 - UNEXPLAINED_IF_SEPARABLE) / (Y.shape[1] - 1):
        return found
    caveat = "the other columns also separate the classes well"
    return [replace(each, caveat=caveat) if each.columns[0] in separating else each for each in found]
