"""Files as people export them, for comparing the ways of scoring."""

import numpy as np
import pandas as pd

from foldwise.core.models.catalogue import MODELS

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
