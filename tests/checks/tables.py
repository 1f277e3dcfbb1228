"""Sound tables to plant defects in, and ways to judge them."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.detection import judged as judge_case
from benchmarks.detection.tables import Case
from foldwise.reading.experiments import parse_value


def amounts(n=500, seed=0, noise=1.0):
    """`y` is linear in a, b, c and region."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(10, 2, (n, 3)), columns=["a", "b", "c"])
    table["region"] = random.choice(["east", "north", "west"], n)
    signal = 2 * table.a - 1.5 * table.b + 0.6 * table.c + 2 * (table.region == "west")
    return table.assign(y=50 + signal + noise * random.normal(size=n))


def answers(n=500, seed=0, offset=0.0):
    """`y` is yes or no, with log-odds that are linear in a, b, c and region."""
    table = amounts(n, seed, noise=0)
    chance = expit(0.7 * (table.y - 61.7) + offset)
    return table.assign(y=np.where(np.random.default_rng([seed, 1]).random(n) < chance, "yes", "no"))


def blobs(n=300, seed=0, apart=8.0):
    random = np.random.default_rng(seed)
    centres = apart * np.eye(3)[random.integers(3, size=n)]
    return pd.DataFrame(centres + random.normal(size=(n, 3)), columns=["a", "b", "c"])


def judged(frame, champion=None, **keys):
    return judge_case(_case(frame, keys), champion)


def succeeding(old, new, before=None, **keys):
    """The result for `new`, when the champion was trained on `old` with the keys `before`."""
    return judge_case(replace(_case(new, keys), old=_case(old, keys if before is None else before)))


def _case(frame, keys):
    return Case(frame, keys if keys.get("model") in ("kmeans", "pca") else {"target": "y", **keys})


def following(remedy, **keys):
    """The keys with a remedy's flags added."""
    words = shlex.split(remedy)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        key, (name, _, setting) = flag.removeprefix("--"), value.partition("=")
        if key == "exclude":
            keys[key] = [*keys.get(key, ()), value]
        elif key == "param":
            keys["params"] = {**keys.get("params", {}), name: parse_value(setting)}
        elif key == "threshold":
            keys["thresholds"] = {
                name: dict(zip(("warn", "fail"), map(float, setting.split(",")), strict=True))
            }
        else:
            keys[key] = value
    return keys
