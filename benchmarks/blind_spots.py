"""How often the search for blind spots names one where there is none, and how often it finds a planted one.

A fitted model's recall really does depend on its features, so the calls are drawn here instead of fitted.

python -m benchmarks.blind_spots [--tables N]
"""

import argparse
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.core.families.family import Targets
from foldwise.core.interpretation.blind_spots import BlindSpot, search
from foldwise.core.interpretation.held_out import HeldOut

KINDS = ("two classes", "rare class", "weights", "groups", "three classes")
ROWS_PER_GROUP = 10


def found_in(
    kind: str, rows: int, seed: int, planted: Literal["one", "two"] | None = None
) -> tuple[BlindSpot, ...]:
    """Return the blind spots of a classifier that is right 60% of the time, whatever the 22 columns hold.

    It catches no row of the last class where one planted condition holds, or two do. The rows of a group
    share their columns, and are all called rightly or all wrongly.
    """
    random = np.random.default_rng(seed)
    unit = np.arange(rows) // (ROWS_PER_GROUP if kind == "groups" else 1)
    frame = pd.DataFrame(random.normal(size=(rows, 20))[unit]).add_prefix("x")
    frame["region"] = random.choice(["north", "east", "south", "west", "centre"], rows)[unit]
    frame["plan"] = random.choice(["basic", "plus", "max"], rows)[unit]
    features = list(frame)

    shares = {"three classes": [0.4, 0.3, 0.3], "rare class": [0.95, 0.05]}.get(kind, [0.6, 0.4])
    classes = ("a", "b", "c")[: len(shares)]
    y = random.choice(len(classes), rows, p=shares)
    is_right = random.random(rows)[unit] < 0.6
    if planted:
        is_blind = (frame.region == "west") & ((frame.plan == "plus") | (planted == "one"))
        is_right &= ~(is_blind.to_numpy() & (y == len(classes) - 1))
    calls = np.where(is_right, y, (y + 1) % len(classes))
    weight = random.lognormal(size=rows) if kind == "weights" else None

    # The parts of the Evidence that the search reads.
    group = "shop" if kind == "groups" else None
    evidence: Any = SimpleNamespace(
        experiment=SimpleNamespace(slices=(), target="y", group=group, time=None),
        model=SimpleNamespace(features=SimpleNamespace(classes=classes)),
        data=SimpleNamespace(profile=SimpleNamespace(columns=())),
        sample=SimpleNamespace(frame=frame.assign(shop=unit)),
        cutoffs=np.full(rows, 0.5),
        entities_at=lambda places: None,
    )
    held_out = HeldOut(evidence, np.arange(rows), Targets(y, weight, None), np.eye(len(classes))[calls])
    return search(held_out, features).found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=60)
    seeds = range(parser.parse_args().tables)
    print(f"{'':15}{'alarms, 600 rows':>18}{'alarms, 3,000':>16}{'found, 3,000':>15}")
    for kind in KINDS:
        short, long = (sum(bool(found_in(kind, rows, seed)) for seed in seeds) for rows in (600, 3_000))
        spots = (found_in(kind, 3_000, seed, planted="one") for seed in seeds)
        found = sum(any("region is west" in spot.rule for spot in each) for each in spots)
        print(f"{kind:15}{short:18}{long:16}{found:15}", flush=True)


if __name__ == "__main__":
    main()
