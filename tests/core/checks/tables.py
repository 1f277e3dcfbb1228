"""Sound tables to plant defects in, and ways to judge them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.detection import judged as judge_case
from benchmarks.detection.tables import Case
from foldwise.core.checks.rule_sets import rule_set_for
from foldwise.core.evaluation import cross_validate
from foldwise.core.experiment import Experiment
from foldwise.core.remedies import Adviser
from foldwise.core.result import _run_check
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table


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


def checked(check, frame, **keys):
    """One check's finding, for which no remedy is tried."""
    return _unadvised(check, measured(frame, **keys))


def advised(check, frame, **keys):
    """One check's finding with its remedy. No remedy is tried for any other check."""
    evidence = measured(frame, **keys)
    checks = rule_set_for(evidence.experiment).checks
    finding = _unadvised(check, evidence)
    if not finding.fired and not list(checks[check].improvements(evidence)):
        return finding
    adviser = Adviser(evidence, {name: _unadvised(name, evidence) for name in checks})
    return (adviser.advised if finding.fired else adviser.improved)(checks[check], finding)


def _unadvised(check, evidence):
    rules = rule_set_for(evidence.experiment)
    finding = _run_check(rules.checks[check], rules, evidence)
    assert not finding.crashed, finding.message
    return finding


def remedied(frame, check, **keys):
    """The check's finding, and the result once its remedy is taken."""
    finding = advised(check, frame, **keys)
    assert finding.change, finding.message
    return finding, judge_case(_case(frame, keys | finding.change), advise=False)


def measured(frame, **keys):
    """The Evidence alone, for a test that would not wait for every check and its remedies."""
    experiment = Experiment.parse({"name": "case", "source": "case", **_case(frame, keys).keys})
    with open_table(experiment, frame) as table:
        return cross_validate(prepare(table, experiment))
