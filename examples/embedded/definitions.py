"""A Dagster project of your own, in which one of its assets feeds a foldwise experiment.

dagster dev -f definitions.py
"""

import dagster as dg
import numpy as np
import pandas as pd

import foldwise


@dg.asset(group_name="shop")
def orders(context: dg.AssetExecutionContext) -> pd.DataFrame:
    """Stands in for a query of your warehouse. Each materialization gives other rows."""
    random = np.random.default_rng(list(context.run.run_id.encode()))
    table = pd.DataFrame(random.normal(10, 2, (500, 2)).round(2), columns=["price", "visits"])
    return table.assign(units=40 - 3 * table["price"] + 2 * table["visits"] + random.normal(size=500))


defs = dg.Definitions.merge(
    dg.Definitions(assets=[orders], executor=dg.in_process_executor),
    foldwise.build_definitions({"name": "demand", "target": "units", "folds": 3}, upstream="orders"),
)
