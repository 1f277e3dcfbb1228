"""Tells a target that is exported in another unit from one that has really moved."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import amount, counted

# Ten, less what sampling may take from it. A smaller factor cannot be told from inflation or growth.
LEAST_FACTOR = 7.5
# From here on, features that have grown with the target are more likely in the new unit too.
BEYOND_GROWTH = 50
FEWEST_ROWS = 5


def unit_change(old: Evidence, new: Evidence) -> Change | None:
    """For two models of one numeric target. The rows that were added may be alone in the new unit."""
    target = str(new.experiment.target)
    for rows in _suspects(old, new):
        factor = _factor(_before(old, len(rows))[target].to_numpy(), rows[target].to_numpy())
        if factor is None or (1 / BEYOND_GROWTH < factor < BEYOND_GROWTH and _foreseen(old, rows)):
            continue
        where = "" if len(rows) == len(new.sample.frame) else f" in {counted(len(rows), 'new row')}"
        how = f"{'multiplied' if factor > 1 else 'divided'} by {_rounded(max(factor, 1 / factor))}"
        derived = any(c.made_from for each in (old, new) for c in each.profile.columns if c.name == target)
        asked = derived and old.experiment.query != new.experiment.query
        return Change(target, f"{target} has been {how}{where}, as in a change of unit", broken=not asked)
    return None


def _suspects(old: Evidence, new: Evidence) -> Iterator[pd.DataFrame]:
    before, now = old.sample.frame, new.sample.frame
    yield now
    if old.is_sampled:
        yield now[now.index >= old.profile.n_rows]
        return
    names = [name for name in now if name in before and now[name].dtype == before[name].dtype]
    names = [name for name in names if new.roles[name].name in ("feature", "target", "time")]
    theirs, ours = (pd.util.hash_pandas_object(frame[names], index=False) for frame in (before, now))
    yield now[~ours.isin(theirs)]


def _before(old: Evidence, n: int) -> pd.DataFrame:
    """Along time, as many of the latest rows, so that steady growth makes no jump."""
    time = old.experiment.time
    return old.sample.frame.sort_values(time).tail(n) if time else old.sample.frame


def _factor(before: np.ndarray, now: np.ndarray) -> float | None:
    """A unit moves the logarithms and leaves their spread, and the signs, as they were."""
    logs = [np.log(np.abs(y[y != 0])) for y in (before, now)]
    if min(map(len, logs)) < FEWEST_ROWS:
        return None
    jump, spreads = logs[1].mean() - logs[0].mean(), [each.std() for each in logs]
    noise = spreads[0] * np.sqrt(sum(1 / len(each) for each in logs))
    is_far = abs(jump) >= max(np.log(LEAST_FACTOR), np.log(LEAST_FACTOR / 2) + 3 * noise)
    is_alike = max(spreads) <= 2.5 * min(spreads) and abs((before < 0).mean() - (now < 0).mean()) < 0.4
    return float(np.exp(jump)) if is_far and is_alike else None


def _foreseen(old: Evidence, rows: pd.DataFrame) -> bool:
    """Whether the champion itself predicts values of this size, as it would for larger customers."""
    model, before = old.model, old.sample.frame
    if any(
        name not in rows or rows[name].dtype.kind != before[name].dtype.kind
        for name in model.features.columns
    ):
        return False
    try:
        predicted = np.abs(model.family.mean(model.output(rows))).mean()
    except InputError:
        return False
    return bool(1 / 3 < predicted / rows[model.features.target].abs().mean() < 3)


def _rounded(factor: float) -> str:
    power = 10.0 ** round(np.log10(factor))
    return f"about {amount(power if 0.85 < factor / power < 1.15 else float(f'{factor:.2g}'))}"
