"""Finds a run or a level of the matched rows in which two classes have swapped labels. It needs no model.

Runs and levels are those of the champion's table. In the candidate's, corrected rows may have moved to the
end, or have a new date or status, and would then form such a part by themselves.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.data.features import factorize
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.inversions.parts import best_run, level_clause, run_clause, steps_along
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, MatchedRows
from foldwise.core.wording import counted

NEARLY_ALL = 0.9
SIGNIFICANCE = 1e-4
MOST_PAIRS = 5
# In a table that is sorted by its labels, the rows on both sides of a border may cross it.
FEWEST_ALTERNATIONS = 3


def swapped_part(old: Evidence, matched: MatchedRows, target: str) -> str | None:
    """Return a clause on a part in which nearly all rows of each of two classes now have the other."""
    labels = matched.labels(target)
    moves = Counter(labels[labels["was"] != labels["now"]].itertuples(index=False, name=None))
    pairs = [(first, second) for first, second in moves if first < second and (second, first) in moves]
    if not pairs:
        return None
    pairs.sort(key=lambda pair: -min(moves[pair], moves[pair[::-1]]))
    old_rows = _old_rows(old, matched).drop(columns=target)
    old_positions = matched.old_positions[matched.before.index.get_indexer(labels.index)]
    labels = labels.set_axis(old_positions).sort_index()

    for first, second in pairs[:MOST_PAIRS]:
        in_pair = labels[labels["was"].isin([first, second])]
        was_first = (in_pair["was"] == first).to_numpy()
        is_swapped = in_pair["now"].to_numpy() == np.where(was_first, second, first)
        rows = old_rows.loc[in_pair.index]
        # No column has more levels than rows, and runs that overlap are nearly the same test.
        n_tried = len(pairs) * len(rows) * (1 + len(rows.columns))
        parts = (
            *_swapped_levels(rows, is_swapped),
            *_swapped_runs(rows, was_first, is_swapped, old.experiment.time),
        )
        for part, where in sorted(parts, key=lambda each: -len(each[0])):
            if _is_inverted(was_first[part], is_swapped[part], n_tried):
                n_swapped = int(is_swapped[part].sum())
                return (
                    f"is inverted in {where} ({first!r} and {second!r} have changed places in "
                    f"{counted(n_swapped, 'row')} of {len(part):,} that both tables hold)"
                )
    return None


def _old_rows(old: Evidence, matched: MatchedRows) -> pd.DataFrame:
    """Return the matched rows as they were, by their old position. The sample adds the ignored columns."""
    rows = matched.before.set_axis(matched.old_positions)
    return rows.join(old.sample.frame.drop(columns=rows.columns, errors="ignore"))


def _swapped_levels(rows: pd.DataFrame, is_swapped: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the places of the rows of each level in which nearly all are swapped, and words for them."""
    for name in rows:
        if rows[name].nunique() > len(rows) / 2:
            continue
        codes, levels = factorize(rows[name])
        sizes = np.bincount(codes)
        is_suspect = (sizes >= FEWEST_MATCHES) & (np.bincount(codes, is_swapped) >= NEARLY_ALL * sizes)
        for code in np.flatnonzero(is_suspect):
            yield np.flatnonzero(codes == code), f"the rows {level_clause(name, levels[code])}"


def _swapped_runs(
    rows: pd.DataFrame, was_first: np.ndarray, is_swapped: np.ndarray, time: str | None
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the places of the most swapped run along each time and along the table, and words for them."""
    times = [name for name in rows if rows[name].dtype.kind == "M" or name == time]
    for name in (*times, None):
        steps = steps_along(rows, name)
        run = np.flatnonzero(best_run(steps, is_swapped - NEARLY_ALL))
        in_order = run[np.argsort(steps[run], kind="stable")]
        if np.count_nonzero(np.diff(was_first[in_order])) < FEWEST_ALTERNATIONS:
            continue
        ends = in_order[[0, -1]]
        if name:
            yield run, f"the rows {run_clause(name, rows[name].iloc[ends])}"
        else:
            first_row, last_row = rows.index[ends] + 1
            yield run, f"the champion's rows {first_row:,} to {last_row:,}"


def _is_inverted(was_first: np.ndarray, is_swapped: np.ndarray, n_tried: int) -> bool:
    """Return whether nearly all of both classes have swapped, beyond what labels drawn afresh would do.

    The test is Fisher's, with Bonferroni's correction for the `n_tried` parts.
    """
    if was_first.all() or not was_first.any():
        return False
    if min(is_swapped[was_first].mean(), is_swapped[~was_first].mean()) < NEARLY_ALL:
        return False
    from scipy.stats import hypergeom

    is_first = was_first != is_swapped
    stayed = np.sum(was_first & is_first)
    p = hypergeom.cdf(stayed, len(was_first), was_first.sum(), is_first.sum())
    return bool(p < SIGNIFICANCE / n_tried)
