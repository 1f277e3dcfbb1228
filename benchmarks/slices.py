"""How often the search for a weak slice names one in a sound table, and how often it finds a planted one.

python -m benchmarks.slices [--tables N]
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.interpretation import Interpretation
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

KINDS = {
    "Gaussian": {},
    "heavy tails": {},
    "groups": {"group": "shop"},
    "two classes": {},
    "rare class": {},
    "balanced weights": {"params": {"class_weight": "balanced"}},
    "three classes": {},
    "counts": {"model": "poisson", "exposure": "years"},
}


def table(kind: str, rows: int, seed: int, planted: bool) -> pd.DataFrame:
    """The model is the true one, but for a planted slice: in the west the features say nothing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6)), columns=list("abcdef"))
    shop = random.integers(rows // 20, size=rows) if kind == "groups" else np.arange(rows)
    frame["region"] = random.choice(["north", "east", "south", "west", "centre"], rows)[shop]
    frame["plan"] = random.choice(["basic", "plus", "max"], rows, p=[0.6, 0.3, 0.1])
    signal = (1.2 * frame.a - 0.8 * frame.b + 0.5 * (frame.plan == "plus")).to_numpy()
    if planted:
        signal = np.where(frame.region == "west", random.permutation(signal), signal)
    if kind == "counts":
        years = random.uniform(0.2, 2, rows)
        return frame.assign(years=years, y=random.poisson(years * np.exp(signal / 2 - 1)))
    if kind == "groups":
        return frame.assign(shop=shop, y=signal + random.normal(size=rows)[shop] + random.normal(size=rows))
    if kind in ("Gaussian", "heavy tails"):
        return frame.assign(y=signal + random.standard_t(3 if kind == "heavy tails" else 1e6, rows))
    if kind == "three classes":
        scores = np.outer(signal, [-1, 0, 1]) + random.gumbel(size=(rows, 3))
        return frame.assign(y=np.array(["low", "middle", "high"])[scores.argmax(axis=1)])
    bar = {"two classes": 0, "balanced weights": 2, "rare class": 4.5}[kind]
    return frame.assign(y=np.where(signal + random.logistic(size=rows) > bar, "yes", "no"))


def named(kind: str, rows: int, tables: int, planted: bool) -> Iterator[str | None]:
    experiment = Experiment.parse({"name": "slices", "source": DATAFRAME, "target": "y", **KINDS[kind]})
    for seed in range(tables):
        with open_table(experiment, table(kind, rows, seed, planted)) as typed:
            search = Interpretation(cross_validate(prepare(typed, experiment))).weak_slice_search
        yield search.weak.slice.level if search and search.weak else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=60)
    count = parser.parse_args().tables
    print(f"{'':18}{'alarms, 400 rows':>18}{'alarms, 3,000':>16}{'found, 3,000':>15}")
    for kind in KINDS:
        short, long = (sum(map(bool, named(kind, rows, count, False))) for rows in (400, 3_000))
        found = sum("region is west" in (rule or "") for rule in named(kind, 3_000, count // 4, True))
        print(f"{kind:18}{short:18}{long:16}{f'{found} of {count // 4}':>15}", flush=True)


if __name__ == "__main__":
    main()
