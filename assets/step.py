"""What the assets of one experiment have in common."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg

from foldwise.assets.bad_input import stating_bad_input
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note
from foldwise.resources.attempts import Attempt
from foldwise.resources.lineage import digest, experiment_digest

if TYPE_CHECKING:
    from foldwise.report.plots import Plot

# What Markdown may read as markup or as a link. An underscore inside a word is neither.
MARKUP = re.compile(
    r"[\\`*\[<&~|@$\n]|(?<![^\W_])_|_(?![^\W_])|://|www\.|^(\s|[#>+=-]|\d+[.)])", re.IGNORECASE
)


def identifier(name: str) -> str:
    """An experiment's name as Dagster allows it in the name of a group, job or sensor."""
    return name.replace("-", "_")


def key(experiment: Experiment, name: str) -> dg.AssetKey:
    return dg.AssetKey([experiment.name, *name.split("/")])


def step(
    experiment: Experiment, name: str, *, after: Iterable[str | dg.AssetKey] = (), **options: Any
) -> Any:
    """A decorator that makes a function one step of the experiment. Steps hand over files, not values."""
    as_asset = dg.asset(
        key=key(experiment, name),
        deps=[key(experiment, each) if isinstance(each, str) else each for each in after],
        group_name=identifier(experiment.name),
        code_version=experiment_digest(experiment),
        dagster_type=dg.Nothing,
        **options,
    )
    return lambda function: as_asset(stating_bad_input(function, name))


def run_ids(context: dg.AssetExecutionContext) -> list[str]:
    """This run, then those that it re-executes."""
    run = context.run
    return [run_id for run_id in (run.run_id, run.parent_run_id, run.root_run_id) if run_id]


def materialized(attempt: Attempt, metadata: Mapping[str, Any], **options: Any) -> dg.MaterializeResult:
    request = attempt.request
    version = digest(request.snapshot, experiment_digest(request.experiment))
    known = {label: value for label, value in metadata.items() if value is not None}
    return dg.MaterializeResult(metadata=known, data_version=dg.DataVersion(version), **options)


def numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """As plain floats, which Dagster plots from run to run. It cannot store NumPy's."""
    return {prefix + name: float(value) for name, value in values.items() if value is not None}


def picture(plot: "Plot") -> dg.MetadataValue:
    return dg.MetadataValue.md(
        f"![{plot.name}](data:image/svg+xml;base64,{base64.b64encode(plot.svg.encode()).decode()})"
    )


def notes_list(notes: Iterable[Note]) -> dg.MetadataValue | None:
    lines = [{"note": note.message} | ({"lines": list(note.lines)} if note.lines else {}) for note in notes]
    return dg.MetadataValue.json(lines) if lines else None


def as_markdown(text: str) -> str:
    """Return Markdown that shows as this text: the text itself, or else a code span.

    Dagster's catalog shows a description unrendered, so backslashes before the punctuation would be seen.
    """
    if not MARKUP.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    # A blank line would end the span.
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
