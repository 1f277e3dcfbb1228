"""How often `fairness` warns on generated tables: `python -m benchmarks.fairness [TABLES]`.

Each table is read, cross-validated and judged as `foldwise check` would.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from foldwise.core.checks.fairness import fairness
from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import Experiment
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table


@dataclass(frozen=True)
class World:
    name: str
    rows: int
    shares: tuple[float, ...]  # Of the groups.
    ratio: float = 1.0  # The last group's share predicted positive, over the others'.
    rate: float = 0.3  # The others' share predicted positive.
    repeats: int = 1  # The rows of each person.
    is_number: bool = False
    is_flag: bool = False  # The feature has two values, so the probabilities tell no more than the decisions.


WORLDS = (
    World("Alike: two groups, 300 rows", 300, (0.7, 0.3)),
    World("Alike: five groups, down to 2% of 2,000 rows", 2_000, (0.6, 0.2, 0.12, 0.06, 0.02)),
    World("Alike: 10% predicted positive, two halves of 2,000 rows", 2_000, (0.5, 0.5), rate=0.1),
    World("Alike: 100 people with 10 rows each, and `group`", 1_000, (0.8, 0.2), repeats=10),
    World("Alike: a number with skewed errors, 500 rows", 500, (0.7, 0.25, 0.05), is_number=True),
    World("Ratio 0.6: 30% against 18%, for a fifth of 2,000 rows", 2_000, (0.8, 0.2), ratio=0.6),
    World("Ratio 0.6: 30% against 18%, for a tenth of 2,000 rows", 2_000, (0.9, 0.1), ratio=0.6),
    World("Ratio 0.6: 10% against 6%, for half of 2,000 rows", 2_000, (0.5, 0.5), ratio=0.6, rate=0.1),
    World(
        "Two probabilities: 15% against 9%, for half of 2,000 rows",
        2_000,
        (0.5, 0.5),
        0.6,
        0.15,
        is_flag=True,
    ),
    World("Two probabilities: 10% against 6%", 2_000, (0.5, 0.5), 0.6, 0.1, is_flag=True),
    World("Two probabilities: 5% against 3%", 2_000, (0.5, 0.5), 0.6, 0.05, is_flag=True),
)


def table_of(world: World, random: np.random.Generator) -> pd.DataFrame:
    n_people = world.rows // world.repeats
    person = np.arange(world.rows) // world.repeats
    group = random.choice(len(world.shares), n_people, p=world.shares)[person]
    rate = np.where(group == len(world.shares) - 1, world.ratio * world.rate, world.rate)
    # The best prediction is positive where x is above 0, which it is for this share of each group.
    x = random.normal(size=n_people)[person] + ndtri(rate)
    if world.is_flag:
        x = np.sign(x)
    if world.is_number:
        y = x + random.lognormal(size=world.rows)
    else:
        y = (random.random(world.rows) < expit(2 * x)).astype(int)
    return pd.DataFrame({"person": person, "race": [f"group {k}" for k in group], "x": x, "y": y})


def warns(world: World, seed: int) -> bool:
    keys = {"group": "person"} if world.repeats > 1 else {"exclude": "person"}
    experiment = Experiment.parse({"name": "t", "source": "t", "target": "y", "protected": "race", **keys})
    with open_table(experiment, table_of(world, np.random.default_rng(seed))) as table:
        return fairness(cross_validate(prepare(table, experiment))).fired


def highest_power(world: World) -> float:
    """Return the power of the best two-sided test of two shares that has 5% of false alarms.

    No check can find the gap more often, if the decisions are all that the model's output tells. The shares
    are compared on the arcsine scale, where a share of n rows has a variance of 1 / n (Cohen, 1988).
    """
    rates = np.array([world.rate, world.ratio * world.rate])
    sizes = world.rows * np.array(world.shares)
    higher, lower = 2 * np.arcsin(np.sqrt(rates))
    z = (higher - lower) / np.sqrt(np.sum(1 / sizes))
    return float(ndtr(z - ndtri(0.975)))


def main(n_tables: int = 1_000) -> None:
    print("| Tables | WARN | Best possible |\n| --- | ---: | ---: |")
    for world in WORLDS:
        share = np.mean([warns(world, seed) for seed in range(n_tables)])
        best = f"{highest_power(world):.0%}" if world.is_flag else ""
        print(f"| {world.name} | {share:.1%} | {best} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
