"""Generated event logs, and their features and labels by plain pandas."""

import numpy as np
import pandas as pd

from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.further_tables import open_tables
from foldwise.reading.sources import open_table

START = pd.Timestamp("2023-01-01")
DAY = pd.Timedelta(days=1)
ORDERS = {"source": DATAFRAME, "key": "customer", "time": "at"}
LAPSED = {"table": "orders", "value": "count(*) = 0", "within": "30 days"}


def order_log(seed=0, n_orders=400, n_customers=25, days=200):
    """Return orders at 0, 8 and 16 o'clock, so that many fall on a boundary or at the same time."""
    random = np.random.default_rng(seed)
    hours = 8 * random.integers(0, 3 * days, n_orders)
    amounts = random.normal(20, 30, n_orders).round(2)
    return pd.DataFrame(
        {
            "customer": (n_customers * random.random(n_orders) ** 2).astype(int) + 1,
            "at": START + pd.to_timedelta(hours, "h"),
            "amount": np.where(random.random(n_orders) < 0.15, np.nan, amounts),
            "channel": random.choice(["web", "app", "Bob's shop", None], n_orders),
            "product_id": random.integers(1, 9, n_orders),
        }
    )


def customers(n_customers=27):
    ids = np.arange(n_customers, 0, -1)
    return pd.DataFrame({"id": ids, "age": 20 + ids * 7 % 11})


def experiment(**keys):
    usual = {"name": "test", "source": DATAFRAME, "id": "id", "target": "y", "tables": {"orders": ORDERS}}
    return Experiment.parse(usual | keys)


def build(source, orders=None, frames=None, **keys):
    """Return the rows that an experiment learns from, and their profile."""
    with open_table(experiment(**keys), source, frames or {"orders": orders}) as table:
        return pd.concat(table.batches(list(table.profile.by_name))), table.profile


def typed_orders(orders, profile):
    """Open the orders as scoring does."""
    return open_tables(experiment(), {"orders": orders}, trained=profile.tables)


def warnings_of(profile):
    return " ".join(note.message for note in profile.notes if note.warning)


def feature_by_pandas(recipe, events, time):
    """Return one feature from all of one entity's events, straight from its definition."""
    seen = events[events["at"] < time]
    if recipe.seconds:
        seen = seen[seen["at"] >= time - pd.Timedelta(seconds=recipe.seconds)]
    cells = seen[recipe.column] if recipe.column else None
    if recipe.is_category:
        cells = cells.astype("str")
    definitions = {
        "rows": lambda: len(seen),
        "days": lambda: seen["at"].dt.normalize().nunique(),
        "days_since_first": lambda: (time - seen["at"].min()) / DAY if len(seen) else np.nan,
        "days_since_last": lambda: (time - seen["at"].max()) / DAY if len(seen) else np.nan,
        "sum": lambda: cells.sum(),
        "mean": lambda: cells.mean(),
        "last": lambda: cells[seen["at"] == seen["at"].max()].max(),
        "distinct": lambda: cells.nunique(),
        "share": lambda: (cells == recipe.level).mean(),
        "blank_share": lambda: cells.isna().mean(),
    }
    return definitions[recipe.statistic]()


def assert_features_agree(rows, profile, orders):
    events = profile.events
    for _, row in rows.iterrows():
        own = orders[orders["customer"] == row[events.entity]]
        for recipe in events.recipes:
            found, expected = row[recipe.name], feature_by_pandas(recipe, own, row[events.time])
            if isinstance(expected, str):
                assert found == expected, recipe
            else:
                assert np.isclose(found, expected, rtol=1e-12, atol=1e-9, equal_nan=True), recipe
