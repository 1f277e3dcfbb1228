"""ROC AUC on later rows of real and generated event logs, with no feature written by hand.

python -m benchmarks.event_accuracy [--only NAME ...] [--model MODEL]

The real logs are kept beside the repository, and are left out where they are absent.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

import foldwise
from benchmarks import event_logs
from benchmarks.timing import row

EVENTS = Path(__file__).resolve().parents[2] / "shared" / "reference" / "events"


@dataclass(frozen=True)
class Problem:
    name: str
    source: pd.DataFrame
    keys: dict[str, Any]
    later_rows: pd.DataFrame | None  # None stands for every active entity as of `as_of`.
    outcomes: Callable[[pd.DataFrame], pd.Series]  # Of the scored rows.


def replayed(
    name: str, log: event_logs.Log, as_of: str, label_of: Callable[[pd.Series], pd.Series]
) -> Problem:
    """Return the problem of scoring every entity on a past date. `label_of` takes the window's counts."""
    source, keys = log
    table = keys["tables"][keys["label"]["table"]]
    events = table["source"]
    start = pd.Timestamp(as_of)
    is_within = events[table["time"]].between(start, start + pd.Timedelta(keys["label"]["within"]), "left")
    counts = events[table["key"]][is_within].value_counts()

    def outcomes(scored: pd.DataFrame) -> pd.Series:
        return label_of(counts.reindex(scored[keys["id"]].astype(int), fill_value=0))

    return Problem(name, source, keys | {"as_of": as_of}, None, outcomes)


def cdnow() -> Problem:
    orders = pd.read_parquet(EVENTS / "cdnow_orders.parquet")
    keys = {
        "id": "customer_id",
        "target": "lapsed",
        "tables": {"orders": {"source": orders, "key": "customer_id", "time": "date"}},
        "label": {"table": "orders", "value": "count(*) = 0", "within": "90 days", "every": "1 month"},
    }
    return replayed("cdnow", (orders, keys), "1998-04-01", lambda counts: counts == 0)


def formula_1() -> Problem:
    rows = pd.read_parquet(EVENTS / "f1_did_not_finish.parquet")
    is_test = rows.pop("split") == "test"
    tables = {
        name: {"source": pd.read_parquet(EVENTS / f"f1_{name}.parquet"), "key": "driverId", "time": "date"}
        for name in ("results", "qualifying", "standings")
    }
    keys = {"id": "driverId", "time": "date", "target": "did_not_finish", "gap": "30 days", "tables": tables}
    later = rows[is_test]
    return Problem("f1", rows[~is_test], keys, later[["driverId", "date"]], lambda _: later["did_not_finish"])


def problems() -> Iterator[Problem]:
    if EVENTS.exists():
        yield cdnow()
        yield formula_1()
    yield replayed("shop", event_logs.shop(seed=1), "2024-03-01", lambda counts: counts == 0)
    yield replayed("app", event_logs.app(seed=1), "2024-03-01", lambda counts: counts < 2)
    yield replayed("machines", event_logs.machines(seed=1), "2024-03-01", lambda counts: counts > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--model", default="auto")
    arguments = parser.parse_args()
    row("Log", "Rows", "Features kept", "Model", "Verdict", "Later rows", "ROC AUC", "CPU seconds")
    row("---", "---:", "---:", "---", "---", "---:", "---:", "---:")
    for problem in problems():
        if arguments.only and problem.name not in arguments.only:
            continue
        start = time.process_time()
        result = foldwise.evaluate(problem.source, model=arguments.model, **problem.keys)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # They say how the rows differ.
            scored = result.predict() if problem.later_rows is None else result.predict(problem.later_rows)
        seconds = time.process_time() - start
        evidence = result.evidence
        is_positive = problem.outcomes(scored).to_numpy() == (
            evidence.model.features.classes[1] in ("True", "1")
        )
        kept = set(evidence.selectable).intersection(evidence.model.features.columns)
        row(
            problem.name,
            f"{evidence.data.rows_used:,}",
            f"{len(kept)} of {len(evidence.selectable)}",
            evidence.model.spec.name,
            result.verdict,
            f"{len(scored):,}",
            f"{roc_auc_score(is_positive, scored['probability']):.3f}",
            f"{seconds:.0f}",
        )


if __name__ == "__main__":
    main()
