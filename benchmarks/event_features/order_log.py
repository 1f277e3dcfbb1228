"""Writes a generated log of orders and its customers, which span 12 monthly cutoffs.

python order_log.py FOLDER N_ORDERS
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

ORDERS_PER_CUSTOMER = 25
START = np.datetime64("2023-01-01", "s")
DAYS = 380  # Twelve windows of 30 days, and 20 days before the first.
CHANNELS = ("web", "app", "shop", "phone")
EXPERIMENT = """
id: customer_id
tables:
  orders: {source: orders.parquet, key: customer_id, time: ordered_at}
target: lapsed
label: {table: orders, value: "count(*) = 0", within: 30 days}
"""


def write_log(folder: Path, n_orders: int) -> None:
    """Write the tables, and two experiments on them.

    lapse.yaml has the customers' ages, which `leakage` examines as the rows are built. features.yaml has only
    their ids, so that opening it builds the rows, labels and features and does nothing else.
    """
    random = np.random.default_rng(0)
    n_customers = n_orders // ORDERS_PER_CUSTOMER
    rates = random.gamma(1.5, size=n_customers)
    orders = {
        "customer_id": random.choice(n_customers, n_orders, p=rates / rates.sum()),
        "ordered_at": START + np.sort(random.integers(0, DAYS * 86_400, n_orders)),
        "amount": random.lognormal(3, 1, n_orders).round(2),
        "items": random.poisson(1.5, n_orders) + 1,
        "channel": pd.Categorical.from_codes(random.choice(4, n_orders, p=[0.5, 0.3, 0.15, 0.05]), CHANNELS),
    }
    customers = {"customer_id": np.arange(n_customers), "age": random.integers(18, 80, n_customers)}
    pd.DataFrame(orders).to_parquet(folder / "orders.parquet")
    pd.DataFrame(customers).to_parquet(folder / "customers.parquet")
    pd.DataFrame(customers)[["customer_id"]].to_parquet(folder / "ids.parquet")
    for name, source in {"lapse": "customers", "features": "ids"}.items():
        (folder / f"{name}.yaml").write_text(f"source: {source}.parquet{EXPERIMENT}", encoding="utf-8")


if __name__ == "__main__":
    write_log(Path(sys.argv[1]), int(sys.argv[2]))
