"""Finds the columns that a candidate learned from, and that the rows to be scored leave blank."""

from collections.abc import Collection, Iterator

from scipy.special import bdtrc

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.thresholds import MOSTLY_BLANK, SUDDEN_RISE
from foldwise.core.table import Profile

NEARLY_ALL_BLANK = 0.9
SIGNIFICANCE = 1e-3
# Even a column that training never saw blank may be so in a row or two of a small batch.
LEAST_USUAL_BLANKS = 0.05


def blank_columns(candidate: Evidence, scored: Profile, in_use: Collection[str]) -> Iterator[Change]:
    """Yield a Change for each column that the table to be scored leaves blank far more often than training.

    `in_use` names the champion's columns. New customers often lack a rating, and refusing the candidate
    would not help them, so such a column counts only when it is blank in nearly every row.
    """
    if not scored.n_rows:
        return
    for name in candidate.model.features.to_score:
        blanks = scored.by_name[name].missing
        share = blanks / scored.n_rows
        usual = candidate.data.blanks.get(name, 0) / candidate.data.rows_used
        limit = NEARLY_ALL_BLANK if name in in_use else MOSTLY_BLANK
        has_emptied = share > limit and (share - usual >= SUDDEN_RISE or share == 1)
        chance = bdtrc(blanks - 1, scored.n_rows, max(usual, LEAST_USUAL_BLANKS))
        if has_emptied and chance < SIGNIFICANCE:
            text = f"{name} is blank in {share:.0%} of its rows, compared with {usual:.0%} in training"
            yield Change(name, text, broken=True)
