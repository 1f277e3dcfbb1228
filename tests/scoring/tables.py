"""Files as people export them, for comparing the ways of scoring."""

import zlib

import numpy as np
import pandas as pd
import pytest

from foldwise.api import _parse_arguments, _unstored_result
from foldwise.core.evaluation import cross_validate
from foldwise.core.models.catalogue import MODELS
from foldwise.core.result import Result
from foldwise.core.training.study import prepare
from foldwise.core.wording import quoted
from foldwise.reading.sources import open_table
from foldwise.results.given_tables import path_or_frame
from tests.tables import houses

SLOW = pytest.mark.slow
AWKWARD = [
    "area (m²)",
    'say "when"',
    "it's",
    "select",
    "a.b",
    "prediction",
    "Größe %",
    "x__y",
    "{{ x }}",
    "a*/b",
]
TREES = {
    "Alder": ["Alder", "Alder", "Alder", "ALDER ", " alder"],
    "Red oak": ["Red oak", "Red oak", "Red oak", "red  oak", "Red\N{NO-BREAK SPACE}oak"],
    "Éclair": ["Éclair", "Éclair", "Éclair", "ÉCLAIR", "E\N{COMBINING ACUTE ACCENT}clair"],
    "O'Hara \\ {{x}}": ["O'Hara \\ {{x}}"],
    "=1+1": ["=1+1"],
    "": ["", " ", "N/A", "?", "-"],
}


def untidy(seed, n=300):
    """A table of text with every kind of column, another to score, and the features' names by their role."""
    random = np.random.default_rng(seed)
    size, age = random.lognormal(4, 0.4, n).round(2), random.integers(0, 80, n)
    days, tree = random.integers(0, 2000, n), random.integers(0, len(TREES), n)
    flag, grade, zone = random.random(n) < 0.4, random.integers(1, 5, n), random.integers(0, 3, n)
    years = random.uniform(0.5, 2, n).round(2)
    signal = np.log(size) - 4 + np.sin(age / 12) + days / 1500 + tree / 3 - flag + grade % 2 + zone / 2 - 2
    signal += 1.5 * flag * (age > 40)

    def with_blanks(cells, *spellings):
        return np.where(random.random(n) < 0.08, random.choice(spellings, n), np.asarray(cells, dtype=str))

    moments = np.datetime64("2018-01-01T00:00:00") + days * 86_400 + random.integers(0, 86_400, n)
    cells = {
        "size": with_blanks(size, ""),
        "age": with_blanks(age, " ", "NA", "?", "-999"),
        "day": with_blanks(np.char.replace(moments.astype(str), "T", " "), "", "n/a"),
        "tree": [random.choice(list(TREES.values())[k]) for k in tree],
        "flag": with_blanks(
            np.where(flag, *random.permutation([["true", "false"], ["TRUE", "FALSE"]])[0]), ""
        ),
        "grade": with_blanks(grade, ""),
        "zone": np.array(["01", "02", "010"])[zone],
    }
    names = dict(zip(cells, random.permutation(AWKWARD).tolist(), strict=False))
    table = pd.DataFrame({"row id": [f"r{row}" for row in range(n)], **cells, "years": years.astype(str)})
    new = table.copy()
    new.loc[::17, "tree"], new.loc[1::17, "tree"], new.loc[2::17, "tree"] = "Elm", "aLdEr", "NULL"
    new.loc[3::17, "grade"], new.loc[4::17, "zone"], new.loc[5::17, "size"] = "7", "", "1e4"
    new.loc[6::17, "day"], new.loc[7::17, "age"], new.loc[8::17, "years"] = "1961-03-04", "-5", "0"
    noisy = signal + random.normal(0, 0.3, n)
    table = table.assign(
        amount=np.exp(noisy / 2).round(3),
        claims=random.poisson(np.exp(signal / 2) * years),
        sold=np.where(noisy + random.logistic(0, 0.5, n) > 0.5, "won", "didn't"),
        band=np.digitize(noisy + random.logistic(0, 0.5, n), [0, 1]) * 10,
    )
    return table.rename(columns=names), new.rename(columns=names), names


def keys_of(model, names, **more):
    """The keys that run this model on `untidy`."""
    task = MODELS[model].task
    keys = {
        "model": model,
        "target": ("sold" if task.has_classes else "amount") if task.has_target else None,
        "features": list(names.values()),
        "id": "row id",
        "kinds": {names["grade"]: "category"},
        "read": {"blanks": [f"{names['age']}=-999"]},
        "folds": 2,
    }
    return keys | more


# Every registered model as it comes, and then the settings that change how a row is scored.
CASES = {model: (model, lambda names: {}) for model in MODELS} | {
    "powers": (
        "ols",
        lambda names: {
            "params": {
                "degree": 2,
                "target_transform": "log",
                "transform": {names["size"]: "log", names["age"]: "sin"},
            }
        },
    ),
    "exposure": (
        "poisson",
        lambda names: {
            "target": "claims",
            "exposure": "years",
            "reference": {names["tree"]: "Red oak"},
            "params": {"min_level_rows": 50},
        },
    ),
    "cutoff": ("logistic", lambda names: {"cutoff": 0.3, "positive": "didn't"}),
    "classes": ("logistic", lambda names: {"target": "band"}),
    "tree of classes": ("tree", lambda names: {"target": "band"}),
    "curves of two classes": ("additive", lambda names: {"target": "sold", "params": {"min_level_rows": 50}}),
    "curves of classes": ("additive", lambda names: {"target": "band", "params": {"family": "multinomial"}}),
    "steps": (
        "additive",
        lambda names: {
            "target": "claims",
            "exposure": "years",
            "params": {"shape": "steps", "family": "poisson"},
        },
    ),
    "boosted classes": (
        "boosting",
        lambda names: {"target": "band", "params": {"family": "multinomial", "min_level_rows": 50}},
    ),
}


# Row by row, so that one request can bring a single row. The first column keeps its name.
DERIVING = (
    "SELECT * REPLACE (sqrt({size}) AS {size}), {age} * coalesce({size}, 1) AS wear, "
    "month({day}) > 6 AND {tree} = 'Alder' AS planted FROM source WHERE coalesce({age}, 0) < 75"
)


def fitted(source, **keys):
    """A result without its checks, which would take most of the time and change no score."""
    experiment, frame, frames = _parse_arguments(path_or_frame(source), keys)
    with open_table(experiment, frame, frames) as typed:
        unchecked = Result(cross_validate(prepare(typed, experiment)), {})
    return _unstored_result(unchecked, experiment, frame, frames)


def trained(case, folder, with_query=False):
    """The case's result, and the rows to score as text and as a file. Each case has a seed of its own."""
    model, keys_for = CASES[case]
    table, new, names = untidy(zlib.crc32(case.encode()))
    table.to_csv(folder / "train.csv", index=False)
    new.to_csv(folder / "new.csv", index=False)
    keys = keys_of(model, names, **keys_for(names))
    if with_query:
        keys["query"] = DERIVING.format(**{role: quoted(name) for role, name in names.items()})
        keys["features"] += ["wear", "planted"]
    return fitted(str(folder / "train.csv"), **keys), new, folder / "new.csv"


def listings():
    """Houses with an id, whole numbers, a date and a level in two spellings."""
    frame = houses().drop(columns=["sold", "noise"]).rename(columns={"area": "Area"})
    frame.loc[::7, "town"] = "BIRCH "
    return frame.assign(
        **{"House No": np.arange(240)[::-1]},
        rooms=(frame.Area // 30).astype(int) - (np.arange(240) % 3 == 0),
        listed=pd.date_range("2020-01-01", periods=240, freq="53h"),
    )


PORTABLE_QUERIES = [
    "SELECT * FROM source WHERE price > 250 ORDER BY age LIMIT 200",
    "SELECT * EXCLUDE (listed) REPLACE (ln(area) AS area, ln(price) AS price), 7 / rooms AS r, r * r AS r2 "
    "FROM source WHERE town <> 'Cedar' -- a comment",
    """WITH old AS (FROM source WHERE age > 5)
    SELECT "house no", price, month(listed) AS month, extract(dow FROM listed) AS "Day of week",
      town = 'Birch' AS birch, CASE WHEN age < 30 THEN 'new''s' ELSE lower(town) || '!' END AS kind,
      greatest(age, 20, rooms) AS floor, log(area) AS size
    FROM old""",
    """SELECT "House No", price, area, listed > '2020-01-01' AS late, listed < DATE '2020-03-01' AS early,
      date_diff('day', listed, '2021-01-01 12:00:00'::TIMESTAMP) AS wait, 1.5 * rooms / (rooms - 2) AS odd,
      CASE WHEN rooms = 2 THEN 0 ELSE age / (rooms - 2) END AS guarded
    FROM source""",
    'SELECT "House No", price, area - lag(area) OVER (ORDER BY listed) AS step, '
    "area / avg(area) OVER (PARTITION BY town) AS relative FROM source QUALIFY rooms > 0",
]
