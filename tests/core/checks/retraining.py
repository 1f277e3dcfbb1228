"""Sets a candidate against a champion, without the other checks, their remedies or the report's diff."""

from dataclasses import replace

import pandas as pd

from foldwise.core.checks.leakage import leakage
from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.against_champion import against
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

CHAMPIONS = {}


def trained(table, keys, champion=None):
    """Return the Evidence of a model of the table, with its comparison with any champion."""
    experiment = Experiment.parse({"name": "case", "source": "case", "folds": 2, **keys})
    with open_table(experiment, table) as opened:
        study = prepare(opened, experiment)
        evidence = cross_validate(study)
        if champion is None:
            return evidence
        return replace(evidence, champion_comparison=against(champion, evidence, study.table))


def champion_of(table, keys):
    """Return the champion, without its table. Each is trained only once."""
    key = (pd.util.hash_pandas_object(table).sum(), tuple(table.columns), repr(keys))
    if key not in CHAMPIONS:
        evidence = trained(table, keys)
        CHAMPIONS[key] = Champion(1, evidence, {"leakage": leakage(evidence)}, None)
    return CHAMPIONS[key]


def retrained(old, new, keys, before=None, is_stored=True):
    """Return the Evidence of `new`, when the champion was trained on `old` with the keys `before`."""
    champion = champion_of(old, keys if before is None else before)
    if not is_stored:
        return trained(new, keys, champion)
    with open_table(champion.evidence.experiment, old) as stored:
        return trained(new, keys, replace(champion, table=stored))
