"""Writes the examples' tables, which are all invented: `python -m foldwise.examples.generate`."""

from pathlib import Path

import numpy as np
import pandas as pd


def customers(rng: np.random.Generator, n: int, first: int = 1) -> pd.DataFrame:
    """Subscribers who leave more often when new, dissatisfied, paying much, or free to go."""
    contract = rng.choice(["monthly", "one year", "two years"], n, p=[0.55, 0.25, 0.2])
    tenure = rng.integers(1, 73, n)
    charge = rng.normal(65, 20, n).clip(15).round(2)
    calls = rng.poisson(1.5, n)
    satisfaction = rng.normal(7, 1.5, n).clip(1, 10).round(1)
    bound = pd.Series(contract).map({"monthly": 0.0, "one year": -1.6, "two years": -2.8}).to_numpy()
    odds = np.exp(3.3 + bound - 0.06 * tenure + 0.035 * charge + 0.55 * calls - 0.7 * satisfaction)
    return pd.DataFrame(
        {
            "customer_id": [f"C{number:05}" for number in range(first, first + n)],
            "contract": contract,
            "payment": rng.choice(["card", "invoice", "transfer"], n),
            "tenure_months": tenure,
            "monthly_charge": charge,
            "support_calls": calls,
            "satisfaction": satisfaction,
            "churned": np.where(rng.random(n) < odds / (1 + odds), "yes", "no"),
        }
    )


def houses(rng: np.random.Generator, n: int) -> pd.DataFrame:
    area = rng.gamma(12, 9, n).round()
    rooms = (area / 28 + rng.normal(0, 0.8, n)).round().clip(1).astype(int)
    age = rng.integers(0, 90, n)
    distance = rng.gamma(3, 2.5, n).round(1)
    district = rng.choice(["east", "harbour", "north", "old town"], n)
    premium = pd.Series(district).map({"east": 0, "harbour": 45, "north": 12, "old town": 70}).to_numpy()
    price = 110 + 2.4 * area + 8 * rooms - 0.6 * age - 5 * distance + premium + rng.normal(0, 25, n)
    columns = {
        "area_m2": area,
        "rooms": rooms,
        "age_years": age,
        "km_to_centre": distance,
        "district": district,
    }
    return pd.DataFrame({"listing_id": range(1001, 1001 + n), **columns, "price": (price * 10).round() * 100})


def shoppers(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Three kinds: frequent small baskets, rare large ones, and bargain hunters online."""
    centres = np.array([[14, 22, 0.15, 0.10], [4, 120, 0.30, 0.15], [7, 50, 0.80, 0.55]])
    values = centres[rng.integers(0, 3, n)] + rng.normal(size=(n, 4)) * [1.2, 7, 0.05, 0.035]
    names = ["visits_per_month", "mean_basket", "share_online", "share_discounted"]
    table = pd.DataFrame(values.round(2).clip(0), columns=names)
    table.insert(0, "shopper_id", [f"S{number:04}" for number in range(1, n + 1)])
    return table


def machines(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Six readings that two hidden causes drive: load and wear."""
    load, wear = rng.normal(size=(2, n))
    readings = {
        "power_kw": (40, 8, load),
        "current_a": (72, 14, load),
        "temperature_c": (65, 6, 0.85 * load + 0.5 * wear),
        "vibration_mm_s": (4, 0.9, wear),
        "noise_db": (78, 3, 0.3 * load + 0.95 * wear),
        "oil_particles_ppm": (120, 25, wear),
    }
    return pd.DataFrame(
        {
            name: (mean + spread * (cause + rng.normal(0, 0.3, n))).round(2)
            for name, (mean, spread, cause) in readings.items()
        }
    )


def demand(rng: np.random.Generator, weeks: int) -> pd.DataFrame:
    """Six stores that grow, sell most in summer, and sell more in a week with a discount."""
    t, parts = np.arange(weeks), []
    for store, size in {
        "Airport": 90,
        "Centre": 820,
        "East": 260,
        "Harbour": 410,
        "North": 150,
        "West": 330,
    }.items():
        price = rng.choice([4.0, 3.6, 3.2], weeks, p=[0.75, 0.15, 0.1])
        drift = 0.002 * t + rng.normal(0, 0.012, weeks).cumsum() - 0.3 * np.cos(2 * np.pi * t / 52.18)
        units = rng.poisson(size * np.exp(drift + rng.normal(0, 0.03, weeks)) * (price / 4) ** -1.6)
        week = pd.date_range("2023-01-02", periods=weeks, freq="7D").strftime("%Y-%m-%d")
        parts.append(pd.DataFrame({"week": week, "store": store, "price": price, "units": units}))
    return pd.concat(parts).sort_values(["week", "store"], ignore_index=True)


def exported(table: pd.DataFrame, weeks: int) -> pd.DataFrame:
    """As it stood after so many weeks, with the prices that were planned for four more."""
    number = pd.factorize(table["week"])[0]
    return table.assign(units=table["units"].astype("Int64").mask(number >= weeks))[number < weeks + 4]


def shop(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a shop's customers and their orders, from 2023 to the first days of April 2026.

    Each customer orders at a steady rate of their own, until they leave without a word. Those who came by
    an advert leave soonest, and those who were referred stay longest.
    """
    opening = pd.Timestamp("2023-01-01")
    n_days = (pd.Timestamp("2026-04-06") - opening).days
    ids = np.array([f"K{number:04}" for number in range(1, n + 1)])
    channel = rng.choice(["advert", "referral", "search"], n, p=[0.35, 0.25, 0.4])
    region = rng.choice(["east", "north", "south", "west"], n)
    mean_stay = pd.Series(channel).map({"advert": 250, "referral": 1100, "search": 550}).to_numpy()
    joined = np.sort(rng.uniform(0, n_days, n))
    left = np.minimum(joined + rng.exponential(mean_stay), n_days)
    orders_a_day = rng.gamma(2.0, 0.011, n)
    usual_amount = rng.lognormal(3.6, 0.4, n)

    repeat_buyer = np.repeat(np.arange(n), rng.poisson(orders_a_day * (left - joined)))
    buyer = np.r_[np.arange(n), repeat_buyer]
    day = np.r_[joined, rng.uniform(joined[repeat_buyer], left[repeat_buyer])]
    orders = pd.DataFrame(
        {
            "customer_id": ids[buyer],
            "ordered_at": opening + pd.to_timedelta(day.astype(int), unit="D"),
            "amount": (usual_amount[buyer] * rng.lognormal(0, 0.35, len(buyer))).round(2),
            "department": rng.choice(["garden", "kitchen", "toys"], len(buyer), p=[0.3, 0.5, 0.2]),
        }
    )
    buyers = pd.DataFrame({"customer_id": ids, "channel": channel, "region": region})
    return buyers, orders.sort_values(["ordered_at", "customer_id"], ignore_index=True)


def tables() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    sales = demand(np.random.default_rng(1), 161)
    buyers, orders = shop(np.random.default_rng(2), 700)
    is_later = orders["ordered_at"] >= "2026-01-01"
    return {
        "customers": customers(rng, 2000),
        "new_customers": customers(rng, 200, first=2001).drop(columns="churned"),
        "houses": houses(rng, 600),
        "shoppers": shoppers(rng, 600),
        "machines": machines(rng, 400),
        "demand": exported(sales, 156),
        "demand_a_week_later": exported(sales, 157),
        "shop_customers": buyers,
        "orders": orders[~is_later],
        "later_orders": orders[is_later].reset_index(drop=True),
    }


if __name__ == "__main__":
    for name, table in tables().items():
        table.to_csv(Path(__file__).parent / "data" / f"{name}.csv", index=False)
