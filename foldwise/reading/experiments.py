"""Reads an experiment file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from foldwise.core.experiment import Experiment, plain_name
from foldwise.reading.addresses import anchored


def is_experiment_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def load_experiment(path: str | Path, overrides: Mapping[str, Any] = {}) -> Experiment:
    path = Path(path)
    keys = yaml.safe_load(path.read_bytes())
    keys["source"] = anchored(keys["source"], path.parent)
    if "score" in keys:
        keys["score"] = {key: anchored(value, path.parent) for key, value in keys["score"].items()}
    return Experiment.parse({"name": plain_name(path.stem)} | keys | dict(overrides), str(path))
