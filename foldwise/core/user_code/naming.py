"""The code that an experiment names: where it lies, what it held in training, and who may add to it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.user_code.modules import (
    file_digest,
    find_module,
    is_import_path,
    is_installed,
    source_files,
    split_path,
)
from foldwise.core.user_code.objects import is_held


def names_code(text: object) -> bool:
    """Return whether the text is an import path, or stands for an object that a Python call gave."""
    return is_held(text) or is_import_path(text)


def model_paths(experiment: Experiment) -> list[str]:
    """Return the model's import path and those at any depth of its `params`. Our own models have none."""
    if not names_code(experiment.model):
        return []
    return [str(experiment.model), *_paths_within(experiment.params, experiment.code)]


def code_paths(experiment: Experiment) -> list[str]:
    """Return all that training the experiment may import."""
    return [*model_paths(experiment), *experiment.checks]


def _paths_within(value: Any, folders: Sequence[str]) -> Iterator[str]:
    """Yield the import paths and held objects at any depth of a value, among its keys too."""
    if isinstance(value, Mapping):
        yield from _paths_within([*value, *value.values()], folders)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths_within(item, folders)
    elif is_held(value) or _leads_to_a_package(value, folders):
        yield value


def _leads_to_a_package(text: Any, folders: Sequence[str]) -> bool:
    """Return whether the text is an import path whose top-level package can be found.

    This tells a path from a setting that is written like one, such as XGBoost's `reg:squarederror`.
    """
    if not is_import_path(text):
        return False
    package = split_path(text)[0].partition(".")[0]
    return find_module(package, folders) is not None


def held_objects(experiment: Experiment) -> list[str]:
    """Return the names of the experiment's objects that no other process can import."""
    return [path.partition("#")[0].partition(":")[2] for path in code_paths(experiment) if is_held(path)]


def with_code_folders(experiment: Experiment, *folders: Path | str) -> Experiment:
    """Return the experiment with these folders added to its `code`, unless all that it names is installed.

    Each way of describing an experiment calls this, so that its modules are found from any working folder.
    """
    search = tuple(dict.fromkeys(str(Path(each).resolve()) for each in (*experiment.code, *folders)))
    placed = experiment.model_copy(update={"code": search, "code_digests": {}})
    specs = [find_module(module, search) for module in _modules(code_paths(placed))]
    if all(spec and spec.has_location and is_installed(str(spec.origin)) for spec in specs):
        return placed.model_copy(update={"code": search[: len(experiment.code)]})
    return placed


def code_files(experiment: Experiment, paths: Sequence[str] | None = None) -> dict[str, Path]:
    """Return the files behind these paths, or behind all of the experiment's, by module name."""
    files: dict[str, Path] = {}
    for module in _modules(code_paths(experiment) if paths is None else paths):
        files |= source_files(module, experiment.code)
    return files


def current_digests(experiment: Experiment) -> dict[str, str]:
    """Return the digest of each of the experiment's modules as its file is now."""
    return {module: file_digest(file) for module, file in code_files(experiment).items()}


def pinned(experiment: Experiment) -> Experiment:
    """Return the experiment with a record of what its modules hold now, as a version stores it."""
    return experiment.model_copy(update={"code_digests": current_digests(experiment)})


def edited_modules(trained: Experiment, paths: Sequence[str] | None = None) -> list[str]:
    """Return the modules behind these paths, or behind all, that have changed since a version's training."""
    files = code_files(trained, paths)
    return [module for module, file in files.items() if trained.code_digests.get(module) != file_digest(file)]


def refuse_new_code(experiment: Experiment, changed: Experiment) -> None:
    """Refuse a change that would import what the experiment does not, or use it for something else."""
    new = [path for path in changed.checks if path not in experiment.checks]
    if names_code(changed.model) and changed.model != experiment.model:
        new.append(str(changed.model))
    allowed = list(_paths_within(experiment.params, experiment.code))
    new += [path for path in model_paths(changed)[1:] if path not in allowed]
    if new:
        raise InputError(
            f"{new[0]!r} is an import path, and importing it would run its code. The launchpad has no login, "
            "so it may not name new code. Name it in the experiment file."
        )


def _modules(paths: Sequence[str]) -> list[str]:
    """Return the modules that these import paths name, each once. Held objects name none."""
    return list(dict.fromkeys(split_path(path)[0] for path in paths if is_import_path(path)))
