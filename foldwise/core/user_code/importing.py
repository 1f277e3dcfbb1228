"""Imports what a path names, as its files are now. This runs the user's code."""

import importlib
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from foldwise.core.errors import InputError, suggestion
from foldwise.core.user_code.errors import describe_error
from foldwise.core.user_code.modules import (
    file_digest,
    find_module,
    is_import_path,
    is_installed,
    lent_folders,
    source_files,
    split_path,
)
from foldwise.core.user_code.objects import function_digest, held_object, hold, is_held

# For each module of the user's: its `__spec__`, which every load replaces, and its file's digest then.
_loaded: dict[str, tuple[object, str]] = {}
# A code server answers on several threads, and importing changes `sys.path` and `sys.modules`.
_lock = threading.RLock()


def import_object(path: str, folders: Sequence[str] = ()) -> Any:
    """Return what `module:name` or `module.name` names, looking in `folders` before the installed packages.

    A module of the user's that has been edited since it was imported is imported anew. Any trouble is an
    InputError.
    """
    if is_held(path):
        return held_object(path)
    if not is_import_path(path):
        raise InputError(f"{path!r} is not an import path. Write it as module:name, without a folder or .py.")
    module_name, name = split_path(path)
    module = import_module(module_name, folders)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        callables = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        hint = suggestion(name, callables) if callables else "Define it there."
        raise InputError(f"{_file_of(module) or module_name} has no {name!r}. {hint}") from None


def import_module(name: str, folders: Sequence[str] = ()) -> ModuleType:
    """Return the module, by the rules of `import_object`."""
    with _lock:
        files = _own_files(name, folders)
        if name not in files and find_module(name, folders) is None and not _is_library(name):
            raise InputError(_not_found_message(name, folders))
        _refuse_a_taken_name(name, files)
        digests = {each: file_digest(file) for each, file in files.items()}
        if any(_is_stale(each, files[each], digests[each]) for each in files):
            _unload(files)
        try:
            with _searching(folders if files else ()), redirect_stdout(sys.stderr):
                return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise InputError(f"Importing {name} raised {describe_error(error)}.") from error
        finally:
            _record_loaded(digests)


def path_of(target: Any) -> str | None:
    """Return the import path that gives this very function or class, here and in any other process.

    There is none for one from a notebook, a script or another function, or whose file has changed since.
    """
    module_name = getattr(target, "__module__", "")
    name = getattr(target, "__qualname__", "")
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__" or getattr(module, name, None) is not target:
        return None
    folders = folder_of(module_name)
    with _lock:
        files = _own_files(module_name, folders)
        digests = {each: file_digest(file) for each, file in files.items()}
        if any(_is_stale(each, files[each], digests[each]) for each in files):
            return None
        _record_loaded(digests)
    return f"{module_name}:{name}" if find_module(module_name, folders) else None


def function_reference(function: Any) -> str:
    """Return the text that stands for a function in an experiment: its import path, if it has one."""
    path = path_of(function)
    if path:
        return path
    named = function
    while isinstance(named, partial) and not hasattr(named, "__name__"):
        named = named.func
    name = getattr(named, "__name__", type(named).__name__)
    return hold(function, f"{getattr(named, '__module__', None)}:{name}", function_digest(function))


def folder_of(module_name: str) -> list[str]:
    """Return the folder from which a module of the user's was imported, as a list of one or none."""
    file = _file_of(sys.modules.get(module_name))
    if file is None or is_installed(file):
        return []
    package_depth = module_name.count(".") + (file.stem == "__init__")
    return [str(file.parents[package_depth])]


def _own_files(name: str, folders: Sequence[str]) -> dict[str, Path]:
    """Return the files of the module and of what it imports, by name, without the installed ones."""
    return {each: file for each, file in source_files(name, folders).items() if not is_installed(file)}


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _is_library(name: str) -> bool:
    """Return whether the module is imported already and is not the user's. It may have no file to find."""
    file = _file_of(sys.modules.get(name))
    return name in sys.modules and (file is None or is_installed(file))


def _not_found_message(name: str, folders: Sequence[str]) -> str:
    if name.endswith(".py"):
        return f"There is no module {name!r}. Leave out the .py."
    places = "".join(f"in {folder}, " for folder in folders)
    if places:
        places += "or "
    return (
        f"There is no module {name!r} {places}among the installed packages. "
        "Install its package, or put the module beside the experiment file or in the working folder."
    )


def _refuse_a_taken_name(name: str, files: dict[str, Path]) -> None:
    """Refuse a module that would stand in for a library, which other code in this process may rely on."""
    for each in (name.partition(".")[0], *files):
        is_taken = each in sys.stdlib_module_names or (_is_library(each) and _file_of(sys.modules[each]))
        if each in files and is_taken:
            raise InputError(
                f"{files[each]}: Python or a library has a module called {each!r}. Rename yours."
            )


def _is_stale(name: str, file: Path, digest: str) -> bool:
    """Return whether the module in memory came from another file, or from this one before an edit."""
    module = sys.modules.get(name)
    if module is None:
        return False
    if _file_of(module) != file.resolve():
        return True
    spec, loaded_digest = _loaded.get(name, (None, digest))
    # A module that the user's own program imported or reloaded is taken to be as its file is now.
    is_same_load = spec is None or spec is module.__spec__
    return is_same_load and loaded_digest != digest


def _record_loaded(digests: dict[str, str]) -> None:
    """Record each module's current load and its file's digest, so that `_is_stale` can detect an edit."""
    for name, digest in digests.items():
        # One that a function imports as it runs is not loaded yet, and has no spec.
        _loaded[name] = (getattr(sys.modules.get(name), "__spec__", None), digest)


def _unload(files: dict[str, Path]) -> None:
    """Unload all of these modules, since one that is unchanged may hold objects of one that has changed."""
    for name in files:
        module = sys.modules.pop(name, None)
        # Python trusts bytecode whose source has the same size and the same second of change.
        with suppress(OSError):
            cached = getattr(module, "__cached__", None)
            if cached:
                Path(cached).unlink()
        parent, _, child = name.rpartition(".")
        with suppress(KeyError, AttributeError):
            delattr(sys.modules[parent], child)


@contextmanager
def _searching(folders: Sequence[str]) -> Iterator[None]:
    """Put the folders first on `sys.path`, and afterwards last, where they hide nothing that is installed.

    They stay, since the user's functions may import more as they run, or in a process that they start.
    """
    if folders:
        sys.path[:] = [entry for entry in sys.path if entry not in lent_folders]
        lent_folders[:] = [folder for folder in folders if folder not in sys.path]
        sys.path.extend(lent_folders)
    wrote_no_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path[:0] = folders
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        for folder in folders:
            sys.path.remove(folder)
