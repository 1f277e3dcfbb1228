"""A table-wide statistic keeps its training value when a few rows are scored, but today moves."""

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.scoring.engines import exported, in_duckdb, in_sqlite
from tests.scoring.tables import fitted
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
HOUSES = pd.DataFrame({"area": RNG.integers(30, 200, 200), "week": RNG.integers(0, 50, 200)})
HOUSES["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(HOUSES.week, "W")
HOUSES["y"] = 3 * HOUSES.area + HOUSES.week + RNG.normal(0, 10, 200)
LARGE = HOUSES[(HOUSES.area > 160) & HOUSES.week.between(9, 40)].drop(columns="y")


def trained(feature, tables="source"):
    return fitted(HOUSES, target="y", model="ols", folds=2, query=f"SELECT {feature} AS f, y FROM {tables}")


@pytest.mark.parametrize(
    ("feature", "tables", "expected"),
    quick_at(
        [0],
        [
            (
                "(area - avg(area) OVER ()) / stddev(area) OVER ()",
                "source",
                lambda x: (x - x.mean()) / x.std(),
            ),
            ("area / (SELECT median(area) FROM source)", "source", lambda x: x / x.median()),
            ("area / sum(area) OVER ()", "source", lambda x: x / x.sum()),
            ("area / (SELECT max(area) FROM source)", "source", lambda x: x / x.max()),
            (
                "(area - low) / (high - low)",
                "(SELECT min(area) AS low, max(area) AS high FROM source), source",
                lambda x: (x - x.min()) / (x.max() - x.min()),
            ),
        ],
    ),
)
def test_a_few_rows_get_the_features_that_training_gave_them(feature, tables, expected, tmp_path):
    result = trained(feature, tables)

    features = result.features(LARGE)
    np.testing.assert_allclose(features.f, expected(HOUSES.area)[LARGE.index])
    scores = result.predict(LARGE).prediction
    np.testing.assert_allclose(result.model.predict(features), scores)
    np.testing.assert_allclose(in_sqlite(exported(result, tmp_path, "sqlite"), LARGE).prediction, scores)
    np.testing.assert_allclose(in_duckdb(exported(result, tmp_path), LARGE).prediction, scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        ("max(week) OVER () - week", LARGE.week.max() - LARGE.week),
        ("max(week + 0.5::DOUBLE) OVER () - (week + 0.5)", LARGE.week.max() - LARGE.week),
        ("date_diff('day', day, (SELECT max(day) FROM source)) / 7", LARGE.week.max() - LARGE.week),
        ("area / (max(week) OVER () - min(week) OVER ())", LARGE.area / np.ptp(LARGE.week)),
        ("date_diff('week', min(day) OVER (), day)", LARGE.week - HOUSES.week.min()),
        (
            "count(*) OVER (PARTITION BY week) / count(*) OVER ()",
            LARGE.week.map(LARGE.week.value_counts(normalize=True)),
        ),
        (
            "area / (SELECT avg(area) FROM source "
            "WHERE day > (SELECT max(day) FROM source) - INTERVAL 70 DAY)",
            LARGE.area / LARGE.area[LARGE.week > LARGE.week.max() - 10].mean(),
        ),
    ],
)
def test_today_and_shares_move_with_the_scored_table_and_an_origin_stays(feature, expected):
    np.testing.assert_allclose(trained(feature).features(LARGE).f, expected)


@pytest.mark.slow
@pytest.mark.parametrize("rank", ["percent_rank()", "ntile(5)"])
def test_a_percentile_is_refused_among_a_few_unusual_rows(rank, tmp_path):
    result = trained(f"{rank} OVER (ORDER BY area)")

    for rows in (LARGE, HOUSES.head(1)):
        with pytest.raises(InputError, match="too few, and too unlike training's 200"):
            result.predict(rows)
    with pytest.raises(Exception, match="too few"):
        in_duckdb(exported(result, tmp_path), LARGE)
    assert len(result.predict(HOUSES.head(80))) == 80
    assert len(result.predict(HOUSES.assign(area=2 * HOUSES.area))) == 200
