"""Sound tables: each model's assumptions hold, and its score is good enough to pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

Random = np.random.Generator
WEIGHTS = np.array([1.0, -0.9, 0.8, -0.6, 0.5, 0.0])
REGIONS = np.array(["east", "north", "south", "west"])


@dataclass(frozen=True)
class Case:
    table: pd.DataFrame
    keys: dict[str, Any] = field(default_factory=lambda: {"target": "y"})
    columns: tuple[str, ...] = ()  # Those that the finding must name.
    rows: tuple[int, ...] = ()  # Those that it must name, counted from 1.
    old: "Case | None" = None  # What the champion was trained on.

    def under(self, **keys: Any) -> "Case":
        return replace(self, keys=self.keys | keys)


def features(random: Random, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Six mildly correlated numbers, of which the last is useless, a region, and a signal of variance 1."""
    X = np.sqrt(0.8) * random.normal(size=(n, 6)) + np.sqrt(0.2) * random.normal(size=(n, 1))
    region = random.integers(4, size=n)
    table = pd.DataFrame(50 + 10 * X, columns=[f"x{j}" for j in range(1, 7)]).assign(region=REGIONS[region])
    return table, (X @ WEIGHTS + 0.4 * (region - 1.5)) / 1.666


def outcome(random: Random, signal: np.ndarray, task: str) -> np.ndarray:
    """An R2 of 0.86, or an accuracy of about 0.87."""
    if task == "regression":
        return 200 + 25 * signal + 10 * random.normal(size=len(signal))
    return np.where(random.random(len(signal)) < expit(4 * signal), "yes", "no")


def plain(random: Random, n: int, task: str = "regression") -> Case:
    table, signal = features(random, n)
    return Case(table.assign(y=outcome(random, signal, task)))


def _noise_of(deviation: float) -> Callable[[Random, int], Case]:
    def make(random: Random, n: int) -> Case:
        table, signal = features(random, n)
        return Case(table.drop(columns="x6").assign(y=signal + deviation * random.normal(size=n))).under(
            model="ols"
        )

    return make


def _strong_predictor(random: Random, n: int) -> Case:
    table, signal = features(random, n)
    return Case(table.assign(y=table.x6 + 2.5 * signal + 2 * random.normal(size=n)))


def _skewed(random: Random, n: int) -> Case:
    table, signal = features(random, n)
    spend, visits = random.lognormal(0, 0.7, n), random.poisson(3, n)
    signal = signal + 0.3 * spend + 0.1 * visits
    return Case(table.assign(spend=spend.round(2), visits=visits, y=outcome(random, signal, "regression")))


def _whole_amounts(task: str) -> Callable[[Random, int], Case]:
    def make(random: Random, n: int) -> Case:
        table, signal = features(random, n)
        income, age = random.lognormal(np.log(3 * n), 0.5, n).round(), random.integers(18, 80, n)
        signal = (signal + income / (1.8 * n) + age / 30 - 3.5) / 1.5
        return Case(table.assign(income=income, age=age, y=outcome(random, signal, task)))

    return make


def _discrete(task: str) -> Callable[[Random, int], Case]:
    def make(random: Random, n: int) -> Case:
        common = random.normal(size=(n, 1))
        X = np.clip(np.round(0.6 * common + 0.8 * random.normal(size=(n, 4))), -1, 1)
        y = outcome(random, X @ [1.0, -0.8, 0.7, 0.6], task)
        table = pd.DataFrame(X + 2, columns=["q1", "q2", "q3", "q4"])
        return Case(table.assign(y=(y / 10).round() if task == "regression" else y))

    return make


def _many_levels(random: Random, n: int) -> Case:
    table, signal = features(random, n)
    count = min(n // 15, 60)
    depot = random.integers(count, size=n)
    y = outcome(random, signal + 0.6 * random.normal(size=count)[depot], "regression")
    return Case(table.assign(state=[f"S{level}" for level in depot], y=y))


def _wide(random: Random, n: int) -> Case:
    X = random.normal(size=(n, 40))
    y = outcome(random, X[:, :10].sum(axis=1) / np.sqrt(8), "regression")
    return Case(pd.DataFrame(X).add_prefix("x").assign(y=y)).under(model="lasso")


def _three_classes(random: Random, n: int) -> Case:
    table, signal = features(random, n)
    other = (table.x6.to_numpy() - 50) / 10
    chances = softmax(np.column_stack([4 * signal - 2 * other, -4 * signal - 2 * other, 4.5 * other]), axis=1)
    drawn = (random.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return Case(table.assign(y=np.array(["a", "b", "c"])[drawn]))


def _rules(random: Random, n: int) -> Case:
    table, _ = features(random, n)
    chance = np.where((table.x1 > 45) & (table.x2 < 55), 0.93, 0.07)
    return Case(table.assign(y=np.where(random.random(n) < chance, "yes", "no"))).under(model="tree")


def _in_time(random: Random, n: int) -> Case:
    return Case(plain(random, n).table.assign(day=np.arange(n) // 2)).under(time="day")


def _in_groups(random: Random, n: int) -> Case:
    table, signal = features(random, n)
    patient = np.arange(n) // 5
    y = outcome(random, signal + 0.15 * random.normal(size=n)[patient], "regression")
    return Case(table.assign(patient=[f"P{number}" for number in patient], y=y)).under(group="patient")


def segments(random: Random, n: int, apart: float = 7.0) -> Case:
    X = apart * np.eye(3)[random.integers(3, size=n)] + random.normal(size=(n, 3))
    return Case(pd.DataFrame(X).add_prefix("x"), {"model": "kmeans"})


def factors(random: Random, n: int, sizes: Sequence[int] = (5, 3)) -> Case:
    """So many columns measure each factor."""
    X = np.repeat(random.normal(size=(n, len(sizes))), sizes, axis=1)
    X += 0.35 * random.normal(size=X.shape)
    return Case(pd.DataFrame(X).add_prefix("x"), {"model": "pca"})


def _with_a_category(make: Callable[[Random, int], Case]) -> Callable[[Random, int], Case]:
    def extended(random: Random, n: int) -> Case:
        case = make(random, n)
        return replace(case, table=case.table.assign(plan=np.where(random.random(n) < 0.1, "plus", "basic")))

    return extended


def _retrained(task: str, **keys: Any) -> Callable[[Random, int], Case]:
    def make(random: Random, n: int) -> Case:
        old, new = (_rules(random, n) if keys else plain(random, n, task) for _ in range(2))
        return replace(new, old=old)

    return make


SOUND: dict[str, Callable[[Random, int], Case]] = {
    "regression": plain,
    "all features explain 99.99%": _noise_of(0.01),
    "one strong honest predictor": _strong_predictor,
    "skewed features": _skewed,
    "whole amounts that repeat, regression": _whole_amounts("regression"),
    "whole amounts that repeat, two classes": _whole_amounts("classification"),
    "few discrete columns, regression": _discrete("regression"),
    "few discrete columns, two classes": _discrete("classification"),
    "a category of many levels": _many_levels,
    "40 columns, lasso": _wide,
    "two classes": lambda random, n: plain(random, n, "classification"),
    "three classes": _three_classes,
    "tree": _rules,
    "declared time": _in_time,
    "declared groups": _in_groups,
    "segments": segments,
    "segments, with a category": _with_a_category(segments),
    "components": factors,
    "components, with a category": _with_a_category(factors),
    "retrained, regression": _retrained("regression"),
    "retrained, two classes": _retrained("classification"),
    "retrained, tree": _retrained("classification", model="tree"),
}
