"""What the assets of one experiment have in common."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg

from foldwise.assets.bad_input import stating_bad_input
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note
from foldwise.resources.attempts import AttemptFolder
from foldwise.resources.lineage import digest, experiment_digest

if TYPE_CHECKING:
    from foldwise.report.plots import Plot

# What Markdown may read as markup or as a link. An underscore inside a word is neither.
MARKUP = re.compile(
    r"[\\`*\[<&~|@$\n]|(?<![^\W_])_|_(?![^\W_])|://|www\.|^(\s|[#>+=-]|\d+[.)])", re.IGNORECASE
)


def identifier(name: str) -> str:
    """Return an experiment's name as Dagster allows it in the name of a group, job or sensor."""
    return name.replace("-", "_")


def key(experiment: Experiment, name: str) -> dg.AssetKey:
    """Return the asset key of one of the experiment's steps. A slash in `name` starts a new part."""
    return dg.AssetKey([experiment.name, *name.split("/")])


def step(
    experiment: Experiment, name: str, *, after: Iterable[str | dg.AssetKey] = (), **options: Any
) -> Any:
    """Return a decorator that makes a function one asset of the experiment.

    `after` names the steps or assets that it depends on, and `options` go to `dagster.asset`. Steps hand
    over files, not values.
    """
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
    """Return the id of this run, and then those of the runs that it re-executes."""
    run = context.run
    return [run_id for run_id in (run.run_id, run.parent_run_id, run.root_run_id) if run_id]


def materialized(attempt: AttemptFolder, metadata: Mapping[str, Any], **options: Any) -> dg.MaterializeResult:
    """Return a step's result, whose data version follows from the attempt's snapshot and experiment.

    Metadata whose value is None is left out.
    """
    request = attempt.request
    version = digest(request.snapshot, experiment_digest(request.experiment))
    known = {label: value for label, value in metadata.items() if value is not None}
    return dg.MaterializeResult(metadata=known, data_version=dg.DataVersion(version), **options)


def numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the values that are not None as plain floats, with `prefix` before each name.

    Dagster plots such floats from run to run, and cannot store NumPy's.
    """
    return {prefix + name: float(value) for name, value in values.items() if value is not None}


def picture(plot: "Plot") -> dg.MetadataValue:
    """Return a plot as Markdown metadata with the SVG embedded."""
    encoded = base64.b64encode(plot.svg.encode()).decode()
    return dg.MetadataValue.md(f"![{plot.name}](data:image/svg+xml;base64,{encoded})")


def notes_list(notes: Iterable[Note]) -> dg.MetadataValue | None:
    """Return the notes as JSON metadata, or None if there are none."""
    lines = [{"note": note.message} | ({"lines": list(note.lines)} if note.lines else {}) for note in notes]
    return dg.MetadataValue.json(lines) if lines else None


def as_markdown(text: str) -> str:
    """Return Markdown that shows as this text: the text itself, or else a code span.

    Dagster's catalog shows a description unrendered, so backslashes before the punctuation would be seen.
    """
    if not MARKUP.search(text):
        return text
    longest_backtick_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (1 + longest_backtick_run)
    padding = " " * ("`" in text)
    # A blank line would end the span.
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
