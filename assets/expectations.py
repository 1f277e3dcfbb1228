"""Each of the experiment's `expect` conditions as an asset check."""

import re
from collections.abc import Iterator, Sequence

import dagster as dg

from foldwise.assets.step import as_markdown, key
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.expectations import Breach, UnmetError


def expectation_specs(experiment: Experiment, step: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            check, asset=key(experiment, step), description=as_markdown(experiment.expect[name])
        )
        for name, check in _checks(experiment).items()
    ]


def expectation_results(experiment: Experiment, breaches: Sequence[Breach] = ()) -> list[dg.AssetCheckResult]:
    found = {
        breach.name: {"finding": f"{breach}.", "rows at fault": breach.count, "rows": list(breach.rows)}
        for breach in breaches
    }
    return [
        dg.AssetCheckResult(check_name=check, passed=name not in found, metadata=found.get(name, {}))  # type: ignore[arg-type]
        for name, check in _checks(experiment).items()
    ]


def refusal(experiment: Experiment, error: UnmetError) -> Iterator[dg.AssetCheckResult]:
    """Reports each check, and then fails the step."""
    yield from expectation_results(experiment, error.breaches)
    raise InputError(str(error)) from None


def _checks(experiment: Experiment) -> dict[str, str]:
    """Each condition's name, and that name as Dagster allows it."""
    plain = [re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "expect" for name in experiment.expect]
    return dict(zip(experiment.expect, sql_names(plain), strict=True))
