"""The peers' side of `benchmarks.forecasts`. It runs in an environment of its own, without foldwise.

Each peer is timed on one fit and one forecast, with no backtest and no intervals.
"""

import json
import sys
import time

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import Differences, LocalStandardScaler
from statsforecast import StatsForecast
from statsforecast.models import AutoETS


def forecasts(path: str, season: int, frequency: str, horizon: int, ets_series: int | None) -> dict:
    table = pd.read_parquet(path)
    some = table[table.unique_id < ets_series] if ets_series else table
    start = time.process_time()
    rows = StatsForecast([AutoETS(season_length=season)], frequency).forecast(h=horizon, df=some)
    found = {"AutoETS": {"forecasts": rows["AutoETS"].tolist(), "seconds": time.process_time() - start}}
    if table.unique_id.nunique() > 1:
        start = time.process_time()
        model = MLForecast(
            {"boosting": LGBMRegressor(verbosity=-1, n_jobs=1)},
            frequency,
            lags=[1, 2, 3, 4, season],
            lag_transforms={1: [RollingMean(4), RollingMean(season)]},
            date_features=["month"],
            target_transforms=[Differences([season]), LocalStandardScaler()],
        )
        rows = model.fit(table).predict(horizon)
        found["mlforecast"] = {"forecasts": rows["boosting"].tolist(), "seconds": time.process_time() - start}
    return found


if __name__ == "__main__":
    print(json.dumps([forecasts(*job) for job in json.loads(sys.argv[1])]))
