"""Generated customers whose outcomes can be drawn again, reported in part, or left unfinished."""

from datetime import UTC, datetime
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.families.family import Targets
from foldwise.core.monitoring.live.incomplete_outcomes import LiveOutcomes
from foldwise.core.monitoring.live.performance import judge_batches, live_performance
from foldwise.core.monitoring.live.review import Batch, review
from foldwise.core.monitoring.reference import ReferencePerformance
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

MODELS = {
    "churn": "logistic",
    "rare": "logistic",
    "weighted": "logistic",
    "plans": "logistic",
    "claims": "poisson",
    "spend": "ridge",
}


def customers(random, n, hidden=0.0):
    """`hidden` is the deviation of a lasting trait that the model cannot see."""
    x, z, trait = random.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z, "trait": hidden * trait, "w": random.lognormal(0, 0.7, n)})


def draw(kind, random, rows, effect=1.2, level=0.0):
    """Return outcomes for these rows. In every kind but `spend`, 0 means that nothing happened."""
    signal = (effect * rows["x"] - 0.6 * rows["z"] + rows["trait"] + level).to_numpy()
    if kind == "claims":
        return random.poisson(np.exp(signal / 2 - 0.7))
    if kind == "spend":
        return 10 + signal + random.normal(size=len(rows))
    happened = random.random(len(rows)) < expit(signal - (3.5 if kind == "rare" else 1.3))
    if kind == "plans":
        return happened * (1 + (random.random(len(rows)) < expit(rows["z"].to_numpy())))
    return happened.astype(int)


@cache
def trained(kind, hidden=0.0, seed=0, model=None):
    """Return the training rows with their labels `y`, and the reference of a model fitted to them."""
    random = np.random.default_rng(seed)
    rows = customers(random, 3_000, hidden)
    rows["y"] = draw(kind, random, rows)
    keys = {"name": kind, "source": DATAFRAME, "target": "y", "model": model or MODELS[kind]}
    keys |= {"features": ["x", "z"], "weight": "w" if kind == "weighted" else None}
    experiment = Experiment.parse(keys)
    with open_table(experiment, rows) as table:
        return rows, ReferencePerformance.of(cross_validate(prepare(table, experiment)))


def reviewed(reference, rows, y, known=None, provisional=False, earlier=np.nan):
    known = np.ones(len(rows), dtype=bool) if known is None else known
    output = reference.model.output(rows)
    weight = rows["w"].to_numpy()[known] if reference.model.features.weight else None
    outcomes = LiveOutcomes(
        targets=Targets(y[known].astype(int if reference.has_classes else float), weight),
        output=output[known],
        awaited_output=output[~known],
        provisional=np.full(known.sum(), provisional),
        earlier=np.broadcast_to(earlier, len(rows))[known].astype(float),
    )
    batch = Batch("batch", datetime(2030, 1, 7, tzinfo=UTC), 1, len(rows))
    return review(batch, reference, outcomes, tolerance=0.1)


def finding(*reviews):
    return live_performance(judge_batches(reviews), champion=1)
