"""Refuses a source from which the entities that stopped were removed.

Past cutoffs would have rows only for the entities that went on, so their labels would be biased. Any subset
leaves keys unmatched, or *lost*. Here they began beside the ids, left one by one, and are gone at the end.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import pdtr

from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import Experiment
from foldwise.core.span import moment_text
from foldwise.core.table import Table
from foldwise.reading.events.columns import some_values, whole_column
from foldwise.reading.events.extent import DAYS_IN_A_WEEK, rows_by_day
from foldwise.reading.events.keys import NO_ENTITY, Entities

P_VALUE = 0.001
# Lost keys are gone if the last days hold significantly under this share of their usual rows.
GONE_SHARE = 1 / 3
# They are compared with the ids up to this quantile of their times, which a few late refunds do not move.
COMPARED_QUANTILE = 0.95
# They left one by one if a lost key was active earlier than an id in this share of the pairs.
LEAST_EARLIER_SHARE = 0.6
# They began beside the ids if so many began after the median id, at this fraction of their share of all keys.
FEWEST_KEYS = 5
LEAST_LATER_RATIO = 1 / 3


def refuse_survivors(entities: Entities, keyed: KeyedTable, table: Table, origin: str) -> None:
    """Raise if the keys of the label's table that match none of the `entities` are those that stopped."""
    batches = table.batches([keyed.key])
    if not any((entities.find(batch[keyed.key].dropna()) == NO_ENTITY).any() for batch in batches):
        return
    events = _events(entities, keyed, table)
    if events["is_lost"].nunique() < 2:
        return
    since = _gone_since(events)
    if since is None:
        return
    compared = events[events["day"] <= events["day"][events["is_lost"]].quantile(COMPARED_QUANTILE)]
    keys = compared.groupby(["is_lost", "key"])["day"].agg(["min", "mean"]).reset_index()
    if not (_began_beside_the_ids(keys) and _left_one_by_one(keys)):
        return
    n_lost = events["key"][events["is_lost"]].nunique()
    shares = events["is_lost"].groupby(events["day"] >= since).mean()
    raise InputError(
        f"{origin}: it lacks {n_lost:,} entities of the table {keyed.name!r}, and they are ones that have "
        f"stopped. They have {shares[False]:.1%} of the rows before "
        f"{moment_text(pd.Timestamp(since, unit='D'))}, and {shares[True]:.1%} since. Past cutoffs would "
        "have only the entities that went on, which biases the label. Keep the former entities in the source "
        "and in `query`, since the label's `active` leaves them out once they have stopped. If you mean to "
        f"leave them out, remove their rows in tables.{keyed.name}.query too."
    )


def refuse_survivors_before_query(
    experiment: Experiment, source: Table, rows: Table, tables: Mapping[str, Table]
) -> None:
    """Test the whole `source` too, since the entities that `query` leaves out hide those that it lacks."""
    events = rows.profile.events
    if not (experiment.label and experiment.query and events and events.entity in source.profile.by_name):
        return
    entities = Entities(whole_column(source, events.entity), events.ignores_case)
    # A query that makes ids of its own, or adds the former entities, is no filter.
    if (entities.find(some_values(rows, events.entity)) != NO_ENTITY).all():
        name = experiment.label.table
        refuse_survivors(entities, events.table(name), tables[name], source.profile.origin)


def _events(entities: Entities, keyed: KeyedTable, table: Table) -> pd.DataFrame:
    """Return each event's `key` as a hash, its `day` since 1970 and whether it `is_lost`, strays aside."""
    usual_days = rows_by_day(table, str(keyed.time)).index
    parts = []
    for batch in table.batches([keyed.key, str(keyed.time)]):
        filled = batch.dropna()
        columns = {
            "key": pd.util.hash_pandas_object(filled[keyed.key], index=False),
            "day": filled[keyed.time].to_numpy("datetime64[D]").astype(np.int32),
            "is_lost": entities.find(filled[keyed.key]) == NO_ENTITY,
        }
        part = pd.DataFrame(columns)
        parts.append(part[part["day"].isin(usual_days)])
    return pd.concat(parts, ignore_index=True)


def _gone_since(events: pd.DataFrame) -> int | None:
    """Return the day from which the lost keys have far fewer rows than usual, if there is one."""
    backwards = events.groupby("day")["is_lost"].agg(["size", "sum"])[::-1]
    # They must fall both in number and as a share. One alone follows from a season, or from the ids' growth.
    by_number = backwards["sum"].mean() * np.arange(1, len(backwards) + 1)
    by_share = events["is_lost"].mean() * backwards["size"].cumsum()
    p_values = pdtr(backwards["sum"].cumsum(), GONE_SHARE * np.minimum(by_number, by_share))
    # Some entities are idle at weekends, so no less than a week is judged.
    p_values = p_values[p_values.index <= p_values.index[0] - DAYS_IN_A_WEEK]
    return int(p_values.idxmin()) if p_values.min() < P_VALUE else None


def _began_beside_the_ids(keys: pd.DataFrame) -> bool:
    """Return whether lost keys still began when the ids did, which is not so for a later cohort of ids."""
    is_lost = keys["is_lost"]
    later = is_lost[keys["min"] >= keys["min"][~is_lost].median()]
    return bool(later.sum() >= FEWEST_KEYS and later.mean() >= LEAST_LATER_RATIO * is_lost.mean())


def _left_one_by_one(keys: pd.DataFrame) -> bool:
    """Return whether the lost keys' mean times precede the ids', which is not so for a shop that closed."""
    from scipy.stats import mannwhitneyu

    of_ids = keys["mean"][~keys["is_lost"]]
    of_lost = keys["mean"][keys["is_lost"]]
    test = mannwhitneyu(of_ids, of_lost, alternative="greater")
    return bool(test.pvalue < P_VALUE and test.statistic >= LEAST_EARLIER_SHARE * len(of_ids) * len(of_lost))
