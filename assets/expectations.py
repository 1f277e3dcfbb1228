"""Each of the experiment's `expect` conditions as an asset check."""

import re
from collections.abc import Iterator, Sequence

import dagster as dg

from foldwise.assets.displays.values import as_markdown
from foldwise.assets.step import key
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.expectations import Breach, UnmetError


def expectation_specs(experiment: Experiment, step: str) -> list[dg.AssetCheckSpec]:
    """Return a check spec on this step's asset for each `expect` condition."""
    return [
        dg.AssetCheckSpec(
            check, asset=key(experiment, step), description=as_markdown(experiment.expect[name])
        )
        for name, check in _check_names(experiment).items()
    ]


def expectation_results(experiment: Experiment, breaches: Sequence[Breach] = ()) -> list[dg.AssetCheckResult]:
    """Return a check result for each `expect` condition, which passes unless it is among the breaches."""
    found = {
        breach.name: {"finding": f"{breach}.", "failing rows": breach.count, "rows": list(breach.rows)}
        for breach in breaches
    }
    return [
        dg.AssetCheckResult(check_name=check, passed=name not in found, metadata=found.get(name, {}))  # type: ignore[arg-type]
        for name, check in _check_names(experiment).items()
    ]


def fail_expectations(experiment: Experiment, error: UnmetError) -> Iterator[dg.AssetCheckResult]:
    """Yield each condition's check result, and then raise an InputError to fail the step."""
    yield from expectation_results(experiment, error.breaches)
    raise InputError(str(error)) from None


def _check_names(experiment: Experiment) -> dict[str, str]:
    """Return, for each condition's name, a unique name that Dagster allows for its check."""
    plain = [re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "expect" for name in experiment.expect]
    return dict(zip(experiment.expect, sql_names(plain), strict=True))
