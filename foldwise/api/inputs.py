"""Builds an experiment from the table and the keys that a Python call was given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, default_name
from foldwise.core.user_code.naming import with_code_folders
from foldwise.reading.addresses import anchored, source_stem
from foldwise.reading.experiments import is_experiment_file, load_experiment
from foldwise.results.given_tables import path_or_frame


def split_frames(keys: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the keys without their in-memory tables, and those tables as DataFrames by name.

    In the returned keys, each further table's source is text: its address, or the DATAFRAME placeholder.
    """
    if not isinstance(keys.get("tables"), Mapping):
        return dict(keys), {}
    tables = dict(keys["tables"])
    frames = {}
    for name, table in tables.items():
        if not isinstance(table, Mapping):
            raise InputError(f"tables.{name}: give a dict of its keys, such as {{'source': {name}}}.")
        if table.get("source") is None:
            continue
        try:
            source = path_or_frame(table["source"])
        except InputError as error:
            raise InputError(f"tables.{name}: {error}") from None
        if isinstance(source, pd.DataFrame):
            frames[name] = source
        tables[name] = {**table, "source": DATAFRAME if name in frames else anchored(str(source), ".")}
    return {**keys, "tables": tables}, frames


def experiment_of(source: str | pd.DataFrame, keys: Mapping[str, Any]) -> Experiment:
    """Return the experiment for a DataFrame, a table's path or an experiment file, with `keys` applied."""
    if isinstance(source, pd.DataFrame):
        all_keys = {"name": default_name("table", keys), **keys, "source": DATAFRAME}
    elif is_experiment_file(source):
        return load_experiment(Path(source), keys)
    else:
        all_keys = {"name": default_name(source_stem(source), keys), **keys, "source": source}
    return with_code_folders(Experiment.parse(all_keys), Path.cwd())
