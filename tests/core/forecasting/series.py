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
