"""A small shop's tables, and models that read every kind of feature from them."""

from functools import cache

import numpy as np
import pandas as pd

import foldwise
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.sources import open_table

START = pd.Timestamp("2023-01-01")
SPEND = {"table": "orders", "value": "sum(amount)", "within": "60 days", "active": "5 months"}
PRICED_ORDERS = """
    SELECT DISTINCT o.*, p.family, o.amount - p.cost AS margin
    FROM orders o LEFT JOIN products p ON p.product_id = o.product_id WHERE o.channel IS DISTINCT FROM 'test'
"""
WITH_REGIONS = """
    SELECT c.*, r.wealth * c.age AS means FROM source c LEFT JOIN regions r USING (region) WHERE c.age < 70
"""


@cache
def shop():
    """Return the tables by name. Orders share times, hold blanks, repeat, and have two stray dates."""
    rng = np.random.default_rng(0)
    n, n_orders = 120, 1500
    customers = pd.DataFrame(
        {
            "customer_id": range(1, n + 1),
            "region": rng.choice(["east", "north", "west"], n),
            "age": rng.integers(18, 80, n),
            "worth": rng.integers(1, 4, n),
        }
    )
    # The last order is on 30 July, so five months before the cutoff is a day that February lacks.
    orders = pd.DataFrame(
        {
            "customer_id": 1 + (n * rng.random(n_orders) ** 3).astype(int),
            "ordered_at": START + pd.to_timedelta(rng.integers(0, 576 * 2, n_orders) * 12, "h"),
            "amount": rng.gamma(2, 20, n_orders).round(2),
            "channel": rng.choice(["O'Neil", "shop", "test", "Web"], n_orders, p=[0.2, 0.3, 0.05, 0.45]),
            "product_id": rng.integers(1, 7, n_orders),
        }
    )
    orders.loc[::9, "amount"] = np.nan
    orders.loc[::13, "channel"] = None
    orders.loc[1:3, "ordered_at"] = pd.to_datetime(["1900-01-01", "2204-05-01", None])
    orders.loc[4, ["ordered_at", "channel"]] = pd.Timestamp("2024-07-30 09:30:15.250"), "shop"
    tickets = pd.DataFrame(
        {
            "customer": [*rng.integers(1, n + 1, 299).astype(str), "guest"],
            "opened": (START + pd.to_timedelta(rng.integers(0, 576, 300), "D")).strftime("%Y-%m-%d"),
        }
    )
    return {
        "source": customers,
        "orders": pd.concat([orders, orders[100:110]], ignore_index=True),
        "tickets": tickets,
        "plans": pd.DataFrame({"customer_id": np.arange(1.0, 101), "plan": rng.choice(["a", "B"], 100)}),
        "products": pd.DataFrame({"product_id": range(1, 6), "family": list("xxyyz"), "cost": range(5)}),
        "regions": pd.DataFrame({"region": ["east", "north"], "wealth": [1.5, 0.8]}),
    }


def further_tables(*names, **orders):
    keys = {
        "orders": {"key": "customer_id", "time": "ordered_at", **orders},
        "tickets": {"key": "customer", "time": "opened"},
        "plans": {"key": "customer_id"},
    }
    return {name: {"source": shop()[name], **keys.get(name, {})} for name in names}


def trained(source, **keys):
    keys = {"id": "customer_id", "target": "spend", "model": "ridge", "params": {"alpha": 1}} | keys
    return foldwise.evaluate(source, folds=2, **keys)


def _recipes_of(source, tables, **keys):
    """Return the recipes of an experiment's features, without fitting a model."""
    frames = {name: table["source"] for name, table in tables.items()}
    tables = {name: table | {"source": DATAFRAME} for name, table in tables.items()}
    keys |= {"name": "shop", "source": DATAFRAME, "id": "customer_id", "target": "spend", "tables": tables}
    with open_table(Experiment.parse(keys), source, frames) as table:
        return table.profile.events.recipes


@cache
def full_model():
    """Return a model with both kinds of join, which is made to keep a feature of each statistic and span."""
    tables = further_tables("orders", "tickets", "plans", "products", "regions", query=PRICED_ORDERS)
    keys = {"tables": tables, "label": SPEND, "query": WITH_REGIONS, "weight": "worth"}
    recipes = _recipes_of(shop()["source"], **keys)
    kinds = {(each.table, each.statistic, each.is_category, each.seconds): each.name for each in recipes}
    names = [*kinds.values(), "orders: last channel", "orders: total margin, all time"]
    return trained(shop()["source"], features=["region", "means", *dict.fromkeys(names)], **keys)


@cache
def applications():
    """Return rows that have their own labels and times. Some are on an order's very time."""
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "customer_id": rng.integers(1, 131, 200),
            "applied_at": START + pd.to_timedelta(rng.integers(100, 570, 200), "D"),
            "asked": rng.gamma(3, 100, 200).round(),
            "spend": rng.normal(size=200),
        }
    )


@cache
def own_rows_model():
    features = ["asked", "orders: number of rows, last 30 days", "orders: last amount"]
    return trained(applications(), time="applied_at", tables=further_tables("orders"), features=features)
