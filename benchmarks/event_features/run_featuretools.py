"""Featuretools' side of the benchmark, in an environment without foldwise.

python run_featuretools.py FOLDER

It computes the features in recipes.json for the rows in cutoffs.parquet, writes them to peer.parquet, and
prints its CPU seconds, imports aside.
"""

import json
import sys
import time
from pathlib import Path

import featuretools as ft
import pandas as pd
from featuretools import primitives

OF_TIMES = {
    "days": primitives.NUniqueDays(),
    "days_since_first": primitives.TimeSinceFirst(unit="days"),
    "days_since_last": primitives.TimeSinceLast(unit="days"),
}
OF_COLUMNS = {
    "sum": primitives.Sum(),
    "mean": primitives.Mean(),
    "last": primitives.Last(),
    "distinct": primitives.NumUnique(),
}


def entity_set(folder: Path, recipes: list[dict]) -> ft.EntitySet:
    """Return the two tables. A share is the mean of a flag, which is Featuretools' quickest way to one."""
    orders = pd.read_parquet(folder / "orders.parquet").reset_index(names="order_id")
    orders["ordered_at"] = orders["ordered_at"].astype("datetime64[ns]")
    for level in {recipe["level"] for recipe in recipes} - {None}:
        orders[f"is_{level}"] = (orders["channel"] == level).astype(float)
    tables = ft.EntitySet()
    tables.add_dataframe(pd.read_parquet(folder / "customers.parquet"), "customers", index="customer_id")
    tables.add_dataframe(orders, "orders", index="order_id", time_index="ordered_at")
    tables.add_relationship("customers", "customer_id", "orders", "customer_id")
    tables.add_last_time_indexes()
    return tables


def feature_of(recipe: dict, tables: ft.EntitySet) -> ft.FeatureBase:
    statistic = recipe["statistic"]
    if statistic == "rows":
        column, primitive = "order_id", primitives.Count()
    elif statistic == "share":
        column, primitive = f"is_{recipe['level']}", primitives.Mean()
    elif statistic in OF_TIMES:
        column, primitive = "ordered_at", OF_TIMES[statistic]
    else:
        column, primitive = recipe["column"], OF_COLUMNS[statistic]
    feature = ft.Feature(tables["orders"].ww[column], parent_dataframe_name="customers", primitive=primitive)
    return feature.rename(recipe["name"])


def main(folder: Path) -> None:
    recipes = json.loads((folder / "recipes.json").read_text(encoding="utf-8"))
    cutoffs = pd.read_parquet(folder / "cutoffs.parquet").astype({"time": "datetime64[ns]"})
    start = time.process_time()
    tables = entity_set(folder, recipes)
    matrices = [
        ft.calculate_feature_matrix(
            [feature_of(recipe, tables) for recipe in recipes if recipe["seconds"] == seconds],
            tables,
            cutoff_time=cutoffs,
            training_window=f"{seconds} seconds" if seconds else None,
            include_cutoff_time=False,
        ).reset_index(drop=True)
        for seconds in {recipe["seconds"] for recipe in recipes}
    ]
    print(time.process_time() - start)
    pd.concat(matrices, axis=1).to_parquet(folder / "peer.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
