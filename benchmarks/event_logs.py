"""Generated event logs of several trades. Each function returns an entity table and an experiment's keys."""

from typing import Any

import numpy as np
import pandas as pd

START = pd.Timestamp("2022-01-01")
DAYS = 900
Log = tuple[pd.DataFrame, dict[str, Any]]


def _events(random: np.random.Generator, daily_rates: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return Poisson events at rates with shape (n_entities, DAYS), and each event's day."""
    counts = random.poisson(daily_rates)
    entity, day = (np.repeat(each, counts[counts > 0]) for each in np.nonzero(counts))
    seconds = 86_400 * day + random.integers(0, 86_400, len(day))
    return pd.DataFrame({"id": entity, "at": START + pd.to_timedelta(seconds, "s")}), day


def _keyed(**tables: pd.DataFrame) -> dict[str, Any]:
    return {name: {"source": table, "key": "id", "time": "at"} for name, table in tables.items()}


def shop(seed: int, n: int = 2_500) -> Log:
    """Customers order at their own rate until they silently leave. The channel sets how soon."""
    random = np.random.default_rng(seed)
    channel = random.choice(["ads", "search", "friend"], n)
    joins = random.uniform(0, 0.8 * DAYS, n)
    leaves = joins + random.exponential(np.where(channel == "ads", 150, 600))
    days = np.arange(DAYS)
    is_alive = (days >= joins[:, None]) & (days < leaves[:, None])
    orders, _ = _events(random, random.gamma(1.5, 0.015, n)[:, None] * is_alive)
    orders["amount"] = (random.lognormal(3, 0.5, n)[orders.id] * random.lognormal(0, 0.5, len(orders))).round(
        2
    )
    orders["payment"] = random.choice(["card", "invoice", "voucher"], len(orders))
    label = {"table": "orders", "value": "count(*) = 0", "within": "90 days", "every": "1 month"}
    keys = {"id": "id", "target": "lapsed", "tables": _keyed(orders=orders), "label": label}
    return pd.DataFrame({"id": range(n), "channel": channel}), keys


def app(seed: int, n: int = 1_200) -> Log:
    """Users come less often, and complain more, in the weeks before they stop."""
    random = np.random.default_rng(seed)
    joins = random.uniform(-200, 0.8 * DAYS, n)
    left = (joins + random.exponential(300, n))[:, None] - np.arange(DAYS)
    is_alive = (np.arange(DAYS) >= joins[:, None]) & (left > 0)
    interest = np.clip(left / 90, 0, 1)
    visits, day = _events(random, random.gamma(2, 0.12, n)[:, None] * (0.4 + 0.6 * interest) * is_alive)
    visits["minutes"] = random.gamma(2, 4 + 4 * interest[visits.id, day]).round(1)
    visits["device"] = random.choice(["phone", "desktop"], len(visits))
    tickets, day = _events(random, (0.005 + 0.02 * (1 - interest)) * is_alive)
    is_billing = random.random(len(tickets)) < 0.7 - 0.5 * interest[tickets.id, day]
    tickets["topic"] = np.where(is_billing, "billing", random.choice(["bug", "how to"], len(tickets)))
    label = {"table": "visits", "value": "count(*) < 2", "within": "30 days", "active": "30 days"}
    keys = {"id": "id", "target": "quiet", "tables": _keyed(visits=visits, tickets=tickets), "label": label}
    return pd.DataFrame({"id": range(n), "age": random.integers(18, 80, n)}), keys


def machines(seed: int, n: int = 150) -> Log:
    """Few machines, with many readings each. Faults follow a slow wear, which one sensor shows."""
    random = np.random.default_rng(seed)
    wear = pd.DataFrame(random.normal(size=(DAYS + 100, n))).ewm(halflife=25).mean().to_numpy()[100:].T
    wear = wear / wear.std()
    readings, day = _events(random, np.full((n, DAYS), 0.5))
    readings["vibration"] = wear[readings.id, day] + random.normal(0, 1.5, len(readings))
    for name in ("volts", "pressure", "heat"):  # These tell machines apart, and nothing else.
        readings[name] = random.normal(size=n)[readings.id] + random.normal(size=len(readings))
    faults, _ = _events(random, 0.008 * np.exp(wear + random.normal(0, 0.4, (n, 1))))
    label = {"table": "faults", "value": "count(*) > 0", "within": "14 days"}
    keys = {"id": "id", "target": "fails", "tables": _keyed(readings=readings, faults=faults), "label": label}
    return pd.DataFrame({"id": range(n)}), keys
