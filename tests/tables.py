"""Generated tables for the tests of the statistics."""

import numpy as np
import pandas as pd

from foldwise.api import _parse_arguments, _unstored_result
from foldwise.core.checks import CHECKS
from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import MODELS
from foldwise.core.result import Result
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

TARGETS = {"regression": "price", "classification": "sold"}


def houses(n=240, seed=0, blanks=True):
    """Numbers on unlike scales and a category, with blanks; `price` and `sold` are the targets."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.lognormal(4.5, 0.3, n),
            "age": random.uniform(0, 80, n),
            "noise": random.normal(0, 1e-3, n),
            "town": random.choice(["Ash", "Birch", "Cedar"], n, p=[0.5, 0.3, 0.2]),
        }
    )
    signal = 2 * frame.area - frame.age + 25 * (frame.town == "Birch")
    frame["price"] = 200 + signal + random.normal(0, 10, n)
    frame["sold"] = np.where(signal + random.logistic(0, 25, n) > 170, "yes", "no")
    if blanks:
        frame.loc[random.random(n) < 0.05, "age"] = np.nan
        frame.loc[random.random(n) < 0.05, "town"] = np.nan
    return frame


def policies(n=600, seed=0):
    """Insured cars, with `claims` over `years`, their `cost`, a `severity` and a weight, `share`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.uniform(18, 80, n),
            "power": random.lognormal(4.5, 0.3, n),
            "region": random.choice(["east", "north", "south", "west"], n),
            "fuel": random.choice(["diesel", "electric", "petrol"], n),
            "years": random.uniform(0.2, 3, n),
            "share": random.uniform(0.2, 2, n),
        }
    )
    rate = np.exp(-1 - 0.02 * frame.age + 0.008 * frame.power + 0.5 * (frame.region == "south"))
    claims = random.poisson(rate * frame.years)
    return frame.assign(
        claims=claims, cost=random.gamma(2 * claims, 400), severity=random.gamma(3, 500 * rate)
    )


def keys_for(model, **more):
    """The keys that run this model on `houses`."""
    target = TARGETS.get(MODELS[model].task.name)
    return {"model": model, "target": target, "features": ["area", "age", "noise", "town"], **more}


def numbers(X, y=None):
    """A frame with the columns x0, x1, ... and y."""
    frame = pd.DataFrame(np.asarray(X).reshape(len(X), -1)).add_prefix("x")
    return frame if y is None else frame.assign(y=y)


def study_of(frame, **keys):
    experiment = Experiment.parse({"name": "test", "source": "the DataFrame", **keys})
    with open_table(experiment, frame) as table:
        return prepare(table, experiment)


def cross_validated(frame, **keys):
    """The result of `foldwise.evaluate` without its checks, which would take most of the time."""
    experiment, frame, frames = _parse_arguments(frame, keys)
    with open_table(experiment, frame, frames) as table:
        unchecked = Result(cross_validate(prepare(table, experiment)), {})
    return _unstored_result(unchecked, experiment, frame, frames)


def finding_of(result, check):
    """What one check finds in a result, without the trials of its remedies."""
    return CHECKS[check].rule(result.evidence)


def column(document, key):
    """One value of every coefficient, in order."""
    return np.array([values.get(key, np.nan) for values in document["coefficients"].values()], dtype=float)
