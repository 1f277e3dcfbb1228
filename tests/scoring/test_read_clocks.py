"""A query that reads a time's hour refuses times that have gained or lost their zone."""

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.scoring.engines import ENGINES, exported
from tests.scoring.tables import fitted

pytestmark = pytest.mark.slow

TIMES = pd.Series(pd.date_range("2024-01-01", periods=120, freq="37h"))
WRITTEN = TIMES.dt.strftime("%Y-%m-%dT%H:%M:%S")
Y = np.random.default_rng(0).normal(size=120)


def trained(query, offset, **keys):
    calls = pd.DataFrame({"k": range(120), "ts": WRITTEN + offset, "y": Y})
    return fitted(calls, target="y", model="ols", folds=2, query=query, **keys)


@pytest.mark.parametrize(
    ("offset", "same", "changed"),
    [
        ("-05:00", "2024-03-01T15:00:00Z", "2024-03-01T10:00:00"),
        ("", "2024-03-01T15:00:00", "2024-03-01T15:00:00-05:00"),
    ],
)
def test_every_route_reads_the_hour_as_training_did_or_refuses(offset, same, changed, tmp_path):
    result = trained("SELECT hour(t) AS h, y FROM (SELECT ts AS t, y FROM source)", offset)
    same, changed = (pd.DataFrame({"ts": [cell]}) for cell in (same, changed))
    intercept, slope = result.coefficients.estimate

    assert result.predict(same).prediction[0] == pytest.approx(intercept + 15 * slope)
    for predict in (result.predict, result.model.predict):
        with pytest.raises(InputError, match="hour or day"):
            predict(changed)
    for dialect, run in ENGINES.items():
        sql = exported(result, tmp_path, dialect)
        assert run(sql, same).prediction[0] == pytest.approx(intercept + 15 * slope)
        if offset and dialect == "sqlite":  # Its timestamps are text without a zone.
            assert "must be in UTC" in " ".join(sql.replace("--", "").split())
            continue
        with pytest.raises(Exception, match="hour or day"):
            run(sql, changed)


def test_a_joined_table_is_held_to_it_and_a_year_is_not(tmp_path):
    plain = pd.DataFrame({"k": range(120), "opened": WRITTEN})
    tables = {"shops": {"source": plain.assign(opened=WRITTEN + "-05:00")}}
    result = trained("SELECT hour(opened) AS h, y FROM source JOIN shops USING (k)", "", tables=tables)
    with pytest.raises(InputError, match="'opened' has times without a zone"):
        result.predict(plain[["k"]], tables={"shops": plain})
    with pytest.raises(Exception, match="hour or day"):
        ENGINES["duckdb"](exported(result, tmp_path), {"source": plain[["k"]], "shops": plain})

    by_month = trained("SELECT extract(month FROM ts) AS m, y FROM source", "-05:00")
    assert len(by_month.predict(pd.DataFrame({"ts": WRITTEN}))) == 120
