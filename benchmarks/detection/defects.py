"""Defects, each planted in a sound table at three strengths: blatant, moderate and faint."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks.detection.tables import Case, Random, factors, features, outcome, plain, segments

BOTH, AMOUNTS, CLASSES = ("regression", "classification"), ("regression",), ("classification",)
Planter = Callable[[Random, int, str, float], Case]


@dataclass(frozen=True)
class Defect:
    name: str
    check: str
    tasks: tuple[str, ...]
    strengths: tuple[float, float, float]
    plant: Planter


DEFECTS: list[Defect] = []


def defect(name: str, check: str, tasks: tuple[str, ...], *strengths: float) -> Callable[[Planter], Planter]:
    def register(plant: Planter) -> Planter:
        blatant, moderate, faint = strengths
        DEFECTS.append(Defect(name, check, tasks, (blatant, moderate, faint), plant))
        return plant

    return register


def _as_number(y: pd.Series) -> np.ndarray:
    return y.to_numpy(float) if y.dtype.kind == "f" else (y == "yes").to_numpy(float)


@defect("target unrelated to the features", "baseline", BOTH, 0, 0.02, 0.05)
def _no_signal(random: Random, n: int, task: str, signal_left: float) -> Case:
    table, signal = features(random, n)
    return Case(table.assign(y=outcome(random, signal_left * signal, task)))


@defect("positive class never predicted", "baseline", CLASSES, 0.02, 0.1, 0.2)
def _never_positive(random: Random, n: int, task: str, highest_chance: float) -> Case:
    table, signal = features(random, n)
    chance = (0.15 + highest_chance) * expit(2 * signal)
    return Case(table.assign(y=np.where(random.random(n) < chance, "yes", "no")))


@defect("copy of the target with noise", "leakage", BOTH, 0.01, 0.1, 0.3)
def _copy(random: Random, n: int, task: str, noise: float) -> Case:
    table = plain(random, n, task).table
    y = _as_number(table.y)
    return Case(table.assign(leak=3 * (y + noise * y.std() * random.normal(size=n))), columns=("leak",))


@defect("category that maps onto the target", "leakage", BOTH, 0, 0.005, 0.03)
def _mapping(random: Random, n: int, task: str, share_scrambled: float) -> Case:
    table = plain(random, n, task).table
    if task == "regression":
        table["y"] = (table.y / 15).round()
    codes = pd.factorize(table.y)[0] * 2 + random.integers(2, size=n)
    codes = np.where(random.random(n) < share_scrambled, random.permutation(codes), codes)
    return Case(table.assign(leak=[f"L{code}" for code in codes]), columns=("leak",))


@defect("blank just when the target is positive", "leakage", CLASSES, 1, 0.7, 0.3)
def _blank(random: Random, n: int, task: str, share_blanked: float) -> Case:
    table = plain(random, n, task).table
    blank = (table.y == "yes") & (random.random(n) < share_blanked)
    return Case(table.assign(leak=np.where(blank, np.nan, random.normal(size=n))), columns=("leak",))


@defect("three columns add up to the target", "leakage", AMOUNTS, 0, 0.02, 0.1)
def _parts(random: Random, n: int, task: str, noise: float) -> Case:
    table = plain(random, n, task).table
    parts = table.y.to_numpy()[:, None] * random.dirichlet([8, 5, 3], n)
    parts[:, 0] += noise * table.y.std() * random.normal(size=n)
    names = ("part1", "part2", "part3")
    return Case(table.assign(**dict(zip(names, parts.round(2).T, strict=True))), columns=names)


@defect("repeated rows", "duplicates", BOTH, 0.3, 0.05, 0.01)
def _repeats(random: Random, n: int, task: str, share: float) -> Case:
    distinct = n - int(share * n)
    rows = np.r_[np.arange(distinct), random.integers(distinct, size=n - distinct)]
    return Case(plain(random, distinct, task).table.iloc[random.permutation(rows)].reset_index(drop=True))


@defect("undeclared entity", "duplicates", BOTH, 1.5, 0.5, 0.15)
def _entity(random: Random, n: int, task: str, effect: float) -> Case:
    people, signal = features(random, n // 6)
    person = random.integers(len(people), size=n)
    table = people.iloc[person].reset_index(drop=True)
    table.iloc[:, :6] += random.normal(size=(n, 6))
    y = outcome(random, (signal + effect * random.normal(size=len(people)))[person], task)
    case = Case(table.assign(who=[f"W{number}" for number in person], y=y), columns=("who",))
    case = case.under(exclude=["who"])
    return case if task == "regression" else case.under(model="tree", params={"max_depth": 12})


@defect("total of four parts", "collinearity", BOTH, 0.01, 0.4, 0.62)
def _total(random: Random, n: int, task: str, noise: float) -> Case:
    table, parts = plain(random, n, task).table, random.normal(size=(n, 4))
    names = ("q1", "q2", "q3", "q4", "total")
    columns = (*parts.T, parts.sum(axis=1) + noise * random.normal(size=n))
    return Case(table.assign(**dict(zip(names, columns, strict=True))), columns=names)


@defect("twin columns", "collinearity", BOTH, 0.01, 0.2, 0.32)
def _twins(random: Random, n: int, task: str, noise: float) -> Case:
    table = plain(random, n, task).table
    return Case(table.assign(twin=table.x1 + 10 * noise * random.normal(size=n)), columns=("x1", "twin"))


@defect("curve along a column", "linearity", BOTH, 0.7, 0.25, 0.1)
def _curve(random: Random, n: int, task: str, size: float) -> Case:
    table, signal = features(random, n)
    bend = np.square((table.x6.to_numpy() - 50) / 10) - 1
    return Case(table.assign(y=outcome(random, signal + size * bend, task)), columns=("x6",))


@defect("interaction of two columns", "linearity", BOTH, 1, 0.35, 0.15)
def _interaction(random: Random, n: int, task: str, size: float) -> Case:
    table, signal = features(random, n)
    product = ((table.x5 - 50) * (table.x6 - 50)).to_numpy() / 100
    return Case(table.assign(y=outcome(random, signal + size * product, task)), columns=("x5", "x6"))


@defect("spread grows with the prediction", "equal_variance", AMOUNTS, 0.5, 0.25, 0.12)
def _fan(random: Random, n: int, task: str, growth: float) -> Case:
    table, signal = features(random, n)
    y = 200 + 25 * signal + 8 * np.exp(growth * signal) * random.normal(size=n)
    return Case(table.assign(y=y)).under(model="ols")  # Its standard errors assume an even spread.


@defect("errors follow each other in time", "independence", BOTH, 0.95, 0.6, 0.3)
def _serial(random: Random, n: int, task: str, correlation: float) -> Case:
    table, signal = features(random, n)
    wander = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(size=n))
    table = table.assign(day=np.arange(n) * 2, y=outcome(random, signal + wander, task))
    return Case(table.sample(frac=1, random_state=random, ignore_index=True)).under(time="day")


@defect("shuffled folds hide a level that wanders", "time_order", AMOUNTS, 3, 1, 0.4)
def _wandering(random: Random, n: int, task: str, size: float) -> Case:
    table, signal = features(random, n)
    months = np.arange(n) * 15 // n
    level = size * random.normal(size=15)[months]
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) * 450 // n, "D")
    table = table.assign(day=day, y=outcome(random, signal + level, task))
    return Case(table, columns=("day",)).under(model="additive")


@defect("one row far out moves the fit", "influence", AMOUNTS, 1, 0.2, 0.05)
def _lever(random: Random, n: int, task: str, reach: float) -> Case:
    table, row = plain(random, n, task).table, int(random.integers(n))
    table.loc[row, "x1"] += 10 * reach * np.sqrt(n)
    return Case(table, rows=(row + 1,))


@defect("1% of rows far off", "outliers", AMOUNTS, 12, 7, 4)
def _outliers(random: Random, n: int, task: str, deviations: float) -> Case:
    table, rows = plain(random, n, task).table, random.choice(n, n // 100, replace=False)
    table.loc[rows, "y"] += 10 * deviations
    return Case(table)


@defect("1% of targets in another unit", "outliers", AMOUNTS, 10, 3, 1.5)
def _other_unit(random: Random, n: int, task: str, factor: float) -> Case:
    table, rows = plain(random, n, task).table, random.choice(n, n // 100, replace=False)
    table.loc[rows, "y"] *= factor
    return Case(table)


@defect("probabilities too timid", "calibration", CLASSES, 1, 10, 50)
def _timid(random: Random, n: int, task: str, C_times_rows: float) -> Case:
    return plain(random, n, task).under(params={"C": C_times_rows / n})


@defect("probabilities too bold", "calibration", CLASSES, 40, 7, 4)
def _bold(random: Random, n: int, task: str, depth: float) -> Case:
    table, signal = features(random, n)
    return Case(table.assign(y=outcome(random, signal / 2, task))).under(
        model="tree", params={"max_depth": int(depth)}
    )


@defect("model memorises its rows", "generalization", CLASSES, 40, 8, 5)
def _overfit(random: Random, n: int, task: str, depth: float) -> Case:
    return _bold(random, n, task, depth)


@defect("segments that are not there", "stability", ("clustering",), 0, 1, 2)
def _no_segments(random: Random, n: int, task: str, apart: float) -> Case:
    case = segments(random, n, apart)
    return replace(case, table=case.table.assign(**{f"z{j}": random.normal(size=n) for j in range(5)}))


@defect("components that swap", "stability", ("decomposition",), 12, 4, 2)
def _tied_components(random: Random, n: int, task: str, factors_tied: float) -> Case:
    return factors(random, n, [5] + [3] * int(factors_tied))


@defect("signs that flip between folds", "stability", AMOUNTS, 0.001, 0.05, 0.3)
def _flipping(random: Random, n: int, task: str, noise: float) -> Case:
    table = plain(random, n, task).table
    # A single twin's sign holds over the folds about half the time, and then there is nothing to find.
    apart = 10 * noise / np.sqrt(n)
    twins = {f"twin{j}": table[f"x{j % 6 + 1}"] + apart * random.normal(size=n) for j in range(12)}
    return Case(table.assign(**twins)).under(model="ols")


@defect("a column has shifted", "drift", BOTH, 1, 0.5, 0.25)
def _shifted(random: Random, n: int, task: str, deviations: float) -> Case:
    table = plain(random, n, task).table
    return Case(table.assign(x6=table.x6 + 10 * deviations), columns=("x6",), old=plain(random, n, task))


@defect("a column has gone blank", "drift", BOTH, 0.9, 0.3, 0.08)
def _blanked(random: Random, n: int, task: str, share: float) -> Case:
    table = plain(random, n, task).table
    return Case(
        table.assign(x2=table.x2.mask(random.random(n) < share)), columns=("x2",), old=plain(random, n, task)
    )


@defect("the export was cut short", "drift", BOTH, 0.3, 0.7, 0.88)
def _cut(random: Random, n: int, task: str, share_kept: float) -> Case:
    return replace(plain(random, int(share_kept * n), task), old=plain(random, n, task))


@defect("a useful feature was lost", "challenger", BOTH, 1, 3, 5)
def _lost(random: Random, n: int, task: str, which: float) -> Case:
    name = f"x{which:g}"
    return replace(plain(random, n, task).under(exclude=[name]), columns=(name,), old=plain(random, n, task))
