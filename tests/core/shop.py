"""A small shop's log, and results of experiments on it."""

import pandas as pd

from benchmarks.event_logs import shop
from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.evaluation import gather_evidence
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

CUSTOMERS, _keys = shop(seed=0, n=600)
ORDERS = _keys["tables"]["orders"]["source"]
DATED = {"source": DATAFRAME, "key": "id", "time": "at"}
KEYS = _keys | {"tables": {"orders": DATED}, "label": _keys["label"] | {"every": "2 months"}, "folds": 3}


def experiment_of(**keys):
    return Experiment.parse({"name": "shop", "source": DATAFRAME} | KEYS | keys)


def built(source=CUSTOMERS, frames=None, **keys):
    """Return the rows that the experiment learns from, as a table that stays open."""
    with open_table(experiment_of(**keys), source, frames or {"orders": ORDERS}) as table:
        frame = pd.concat(table.batches(list(table.profile.by_name)), ignore_index=True)
        return SampleTable(frame, table.profile)


def evidence_of(table, champion=None, **keys):
    study = prepare(table, experiment_of(**keys))
    return gather_evidence(study, [fit_fold(study, k + 1) for k in range(study.plan.n_folds)], champion)
