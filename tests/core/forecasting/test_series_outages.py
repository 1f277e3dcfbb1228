"""An outage of one series, or one that leaves a few stray rows, is not taken for low sales."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.forecasting.history import read_panel
from foldwise.reading.sources import open_table

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2023-01-02", periods=7 * 40)
LOG = pd.DataFrame({"shop": ["A", "B"]}).merge(pd.DataFrame({"t": DAYS.repeat(25), "y": 2.0}), how="cross")
DAY = (LOG.t - DAYS[0]).dt.days
IN_OUTAGE = DAY.between(7 * 30 + 3, 7 * 32 + 1)
IS_FIRST_OF_DAY = ~LOG.duplicated()
IN_SHOP_A = LOG.shop == "A"
WEEKLY = "SELECT shop, date_trunc('week', t) AS t, sum(y) AS y FROM source GROUP BY ALL"
EITHER_ROUTE = pytest.mark.parametrize(
    "keys", [{"period": "week"}, {"query": WEEKLY}], ids=["period", "query"]
)


def panel_of(log, keys):
    keys = keys | {"name": "log", "source": DATAFRAME, "target": "y", "time": "t", "horizon": 1}
    experiment = Experiment.parse(keys | {"series": ["shop"]})
    with open_table(experiment, log) as table:
        return read_panel(table, experiment)


@EITHER_ROUTE
@pytest.mark.parametrize(
    ("is_lost", "shops"),
    [
        (IN_OUTAGE & IN_SHOP_A, [0]),
        (IN_OUTAGE & IN_SHOP_A & ~IS_FIRST_OF_DAY, [0]),
        (IN_OUTAGE & ~(IN_SHOP_A & IS_FIRST_OF_DAY), [0, 1]),
    ],
    ids=["one shop", "strays of one shop", "strays of the log"],
)
def test_the_weeks_that_an_outage_touches_are_unknown(keys, is_lost, shops):
    expected = np.full((2, 40), 350.0)
    expected[shops, 30:33] = np.nan
    np.testing.assert_array_equal(panel_of(LOG[~is_lost], keys).y[:, :40], expected)


@EITHER_ROUTE
def test_a_row_with_0_for_each_day_marks_a_closure(keys):
    closed = IN_OUTAGE & IN_SHOP_A
    log = LOG.assign(y=LOG.y.mask(closed, 0))[~closed | IS_FIRST_OF_DAY]
    np.testing.assert_array_equal(panel_of(log, keys).y[0, 30:33], [150, 0, 250])


def test_a_series_that_has_just_stopped_counts_as_0_and_is_named():
    panel = panel_of(LOG[~(IN_SHOP_A & (DAY >= 7 * 38))], {"period": "week"})
    np.testing.assert_array_equal(panel.y[0, 37:40], [350, 0, 0])
    assert any("no rows for A after 2023-09-24" in note.message for note in panel.notes if note.warning)
