"""The Python door: the numbers and findings of `foldwise check`, storing nothing."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evaluation import Progress, cross_validate
from foldwise.core.experiment import DATAFRAME, Experiment, default_name
from foldwise.core.result import Result, judge
from foldwise.core.table import Table
from foldwise.core.training.study import prepare
from foldwise.core.validation import validate
from foldwise.reading.addresses import source_stem, without_password
from foldwise.reading.experiments import is_experiment_file, load_experiment
from foldwise.reading.sources import open_table


class ShownResult(Result):
    """A Result that a notebook displays as its report."""

    def _repr_html_(self) -> str:
        from foldwise.report.page import notebook_frame

        return notebook_frame(self)


def evaluate(source: str | os.PathLike[str] | pd.DataFrame, **keys: Any) -> Result:
    """Cross-validate and check a model of a table, a DataFrame or an experiment file.

    `keys` are those of an experiment, such as `target`, `model` and `params`. The result has
    `.to_dict()`, `.verdict` and `.model`, the fitted scikit-learn pipeline. Bad input raises InputError.
    """
    if isinstance(source, pd.DataFrame):
        return check(
            Experiment.parse({"name": default_name("table", keys), **keys, "source": DATAFRAME}), source
        )
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"The source must be a path or a pandas DataFrame, and this is a {type(source).__name__}."
        )
    if is_experiment_file(source := os.fspath(source)):
        return check(load_experiment(Path(source), keys))
    return check(
        Experiment.parse({"name": default_name(source_stem(source), keys), **keys, "source": source})
    )


def check(
    experiment: Experiment, frame: pd.DataFrame | None = None, progress: Progress | None = None
) -> Result:
    validate(experiment)
    with open_table(experiment, frame) as table:
        return check_table(table, experiment, progress)


def check_table(table: Table, experiment: Experiment, progress: Progress | None = None) -> Result:
    # The Evidence keeps the experiment, and the report shows it.
    experiment = experiment.changed(source=without_password(experiment.source))
    result = judge(cross_validate(prepare(table, experiment), progress))
    return ShownResult(result.evidence, result.findings)
