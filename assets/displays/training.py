"""The metadata of the training steps, from the plan to the registered version."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import dagster as dg

from foldwise.assets.displays.values import notes_list, numbers, picture
from foldwise.core.result import Result
from foldwise.core.serialization import strict
from foldwise.core.training.fitting import FoldResult
from foldwise.core.training.study import Study
from foldwise.resources.tracking.measures import chosen_model
from foldwise.resources.tracking.versions import Version

if TYPE_CHECKING:
    from foldwise.report.plots import Plot

# Past this many folds, their fill values and standard deviations would swamp Dagster's event log.
MOST_FOLDS_SHOWN = 10


def plan_metadata(study: Study) -> dict[str, Any]:
    """Return each column's role, and what the first folds learned from their training rows."""
    plan = study.plan
    roles = {name: ": ".join(filter(None, [role.name, role.reason])) for name, role in plan.roles.items()}
    shown_folds = range(1, min(plan.n_folds, MOST_FOLDS_SHOWN) + 1)
    return {
        "dagster/row_count": int(plan.rows_used),
        "folds": int(plan.n_folds),
        "roles": dg.MetadataValue.json(roles),
        "notes": notes_list(plan.notes),
        **{f"fold_{k}": dg.MetadataValue.json(study.fold_encoding(k).describe()) for k in shown_folds},
    }


def fold_metadata(fold: FoldResult | None, n_folds: int) -> dict[str, Any]:
    """Return a fold's row counts and held-out metrics or, for None, why the fold is empty."""
    if fold is None:
        reason = f"The table has enough rows, groups or rows of each class for only {n_folds} folds."
        return {"dagster/row_count": 0, "empty because": reason}
    return {
        "dagster/row_count": int(fold.n_test),
        "training rows": int(fold.n_train),
        **numbers(fold.metrics),
    }


def evaluation_metadata(result: Result) -> dict[str, Any]:
    """Return the model, its settings, and its cross-validated, training, baseline and test metrics."""
    document = result.to_dict()
    metadata = {
        "model": document["model"],
        "params": dg.MetadataValue.json(document["params"]),
        "chosen": chosen_model(document),
    }
    for part in ("cv", "train", "baseline"):
        metadata |= numbers(document["metrics"].get(part, {}), f"{part}_")
    if result.evidence.test:
        metadata |= numbers(strict(result.evidence.test.metrics), "test_")
    return metadata


def version_metadata(version: Version, run_address: str, plots: Iterable["Plot"]) -> dict[str, Any]:
    """Return a version's number, verdict and score, a link to its MLflow run, and its main plots."""
    facts = version.facts
    return {
        "version": version.number,
        "verdict": facts.verdict,
        "model": facts.model_in_words,
        facts.metric: facts.score,
        "MLflow run": dg.MetadataValue.url(run_address),
        **{plot.title: picture(plot) for plot in plots if plot.key},
    }
