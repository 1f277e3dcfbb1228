"""Invented series, and a forecast of them."""

import numpy as np
import pandas as pd

import foldwise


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
    series = ["shop"] if "shop" in getattr(table, "columns", ()) else []
    return foldwise.evaluate(
        table, **{"target": "y", "time": "t", "series": series, "folds": 2} | keys, horizon=horizon
    )
