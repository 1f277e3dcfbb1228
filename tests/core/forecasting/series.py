"""Invented series, and a forecast of them."""

import warnings

import numpy as np
import pandas as pd

import foldwise
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.forecasting.history import read_panel
from foldwise.core.training.fitting import train
from foldwise.core.training.forecaster import forecast_rows
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table


def monthly(n=96, seed=0, noise=0.03):
    """A trend, and a season that grows with it."""
    t = np.arange(n)
    shocks = np.random.default_rng(seed).normal(0, noise, n)
    sales = 100 * np.exp(0.01 * t + 0.25 * np.sin(2 * np.pi * t / 12) + shocks)
    return pd.DataFrame({"month": pd.date_range("2010-01-01", periods=n, freq="MS"), "sales": sales})


def shops(count=6, n=72, seed=0):
    """Series of very different sizes, which sell twice as much, in proportion, as the price falls."""
    random, parts = np.random.default_rng(seed), []
    for k in range(count):
        price = 3.0**k * random.choice([1, 0.9, 0.8], n)
        one = monthly(n, seed * 1000 + k).assign(shop=f"shop {k}", price=price)
        parts.append(one.assign(sales=one.sales * 10.0 ** (k % 4) * (price / 3.0**k) ** -2))
    return pd.concat(parts, ignore_index=True)


def forecaster(table, **keys):
    return foldwise.evaluate(table, **{"target": "sales", "time": "month", "horizon": 6} | keys)


def weekly(n=160, names="ABCD", seed=0, noise=0.03):
    """Shops that each sell about 1,000 a week."""
    random = np.random.default_rng(seed)
    weeks = pd.date_range("2021-01-04", periods=n, freq="7D")
    parts = [
        pd.DataFrame({"shop": name, "t": weeks, "y": random.lognormal(0, noise, n) * 1000}) for name in names
    ]
    return pd.concat(parts, ignore_index=True)


def around(level, times, seed=0):
    """One series with 3% of noise. `level` is a number, or one for each time."""
    return pd.DataFrame({"t": times, "y": level * np.random.default_rng(seed).lognormal(0, 0.03, len(times))})


def fitted(table, horizon, **keys):
    """A forecaster of `y` along `t`, on two folds to save time."""
    return foldwise.evaluate(table, **_usual_keys(table) | keys, horizon=horizon)


def point_forecast(table, horizon, **keys):
    """Return `fitted(...).forecast()` and give its warnings, without scoring a backtest or running checks."""
    keys = {"name": "series", "source": DATAFRAME, "horizon": horizon} | _usual_keys(table) | keys
    experiment = Experiment.parse(keys)
    with open_table(experiment, table) as source:
        study = prepare(source, experiment)
        history = read_panel(source, study.plan.experiment, study.table.panel.inputs)
    for note in history.notes:
        if note.warning:
            warnings.warn(note.message, stacklevel=2)
    return forecast_rows(history, train(study, study.plan.folds.everything).model, None, None)


def _usual_keys(table):
    series = ["shop"] if "shop" in getattr(table, "columns", ()) else []
    return {"target": "y", "time": "t", "series": series, "folds": 2}
