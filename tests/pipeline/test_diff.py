"""`foldwise diff` on registered versions."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.pipeline.desk import AWKWARD, sales


def orders(seed):
    table = sales(seed).replace({"region": {"west": AWKWARD}})
    return table.assign(busy=np.where(table.pop("units") + 2 * np.sin(table.index) > 52, "yes", "no"))


@pytest.mark.slow
def test_a_table_is_scored_through_each_versions_own_query(desk):
    keys = {"name": "sales", "target": "busy", "folds": 2, "waive": {"drift": "New.", "challenger": "New."}}
    logged = "SELECT * REPLACE (ln(price) AS price) FROM source"
    with chdir(desk.folder):
        before = foldwise.run(orders(1), protected="region", **keys)
        after = foldwise.run(orders(2), query=logged, **keys)
    rows = orders(3).drop(columns="busy")
    rows.loc[::7, "region"] = rows.region.str.upper()
    desk.export(rows, "new.csv")

    stored = desk("diff", "sales", 1, 2, "--json").json
    found = desk("diff", "sales", 1, 2, "--table", "new.csv", "--out", "moved.csv", "--json").json

    assert "flips" not in stored and "needs price" in stored["no_moves"]
    then, now = (each.predict(rows).prediction for each in (before, after))
    moved = pd.read_csv(desk.folder / "moved.csv")
    assert sorted(moved.order_id) == rows.order_id[then != now].tolist() != []
    assert (found["compared"], found["flips"]["rows"]) == ({"on": "table", "rows": 400}, len(moved))
    by_group = {each["group"]: each["to_positive"] for each in found["moves"]["groups"]["region"]}
    assert by_group == ((then == "no") & (now == "yes")).groupby(orders(3).region).sum().to_dict()
    assert AWKWARD in desk("diff", "sales", 1, 2, "--table", "new.csv").out


@pytest.mark.slow
def test_bad_input_is_refused_and_no_table_is_overwritten(reading_desk):
    reading_desk.export(sales(4).drop(columns="price"), "short.csv")
    reading_desk.export(sales(4), "new.csv")

    for arguments, cause in [
        ((1, 9), "has no version 9"),
        ((1, 2, "--table", "short.csv"), "Version 1 cannot score the table"),
        ((1, 2, "--table", "new.csv", "--out", "new.csv"), "would be overwritten"),
    ]:
        ran = reading_desk("diff", "sales", *arguments)
        assert ran.status == 2 and cause in ran.err, ran.err
    assert "no prediction changed" in reading_desk("diff", "sales", 2, 2, "--out", "none.csv").out
    assert reading_desk("diff", "sales", 2, 3, "--json").json["checks"]["baseline"]["after"] == "FAIL"
