"""Finds the user's modules and tells when they have changed. Nothing here runs them."""

import ast
import hashlib
import importlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

INSTALL_FOLDERS = {"site-packages", "dist-packages"}
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()

# The folders that importing has put on `sys.path`. They belong to the last experiment, and not to every one.
lent_folders: list[str] = []


def is_import_path(text: object) -> bool:
    """Return whether this is written as `package.module:name` or `package.module.name`."""
    if not isinstance(text, str):
        return False
    module, name = split_path(text)
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))


def split_path(path: str) -> tuple[str, str]:
    """Return the module that an import path names, and the name within that module."""
    module, _, name = path.partition(":") if ":" in path else path.rpartition(".")
    return module, name


def is_installed(file: str | Path) -> bool:
    """Return whether the file came with Python or a package, and so is not one that the user edits."""
    path = Path(file).resolve()
    return path.is_relative_to(STANDARD_LIBRARY) or bool(INSTALL_FOLDERS.intersection(path.parts))


def find_module(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """Return where importing would find the module, looking in `folders` first. None if nowhere."""
    top, *inner = name.split(".")
    spec = _find_top_level(top, folders)
    for part in inner:
        if spec is None or spec.submodule_search_locations is None:
            return None
        # Given the full name, the finder would look for the parent among the imported modules.
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def _find_top_level(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    search_path = [*folders, *(entry for entry in sys.path if entry not in lent_folders)]
    # Old copies of `six`, which some libraries carry, add a finder that lacks this method.
    for finder in (each for each in sys.meta_path if hasattr(each, "find_spec")):
        spec = finder.find_spec(name, search_path if finder is PathFinder else None)
        if spec is not None:
            return spec
    return None


def source_files(module: str, folders: Sequence[str]) -> dict[str, Path]:
    """Return the file of the module, and of each module of the user's that it imports, by module name.

    An installed module gives its own file alone, and one that cannot be found gives none.
    """
    importlib.invalidate_caches()
    spec = find_module(module, folders)
    if spec and spec.has_location and is_installed(str(spec.origin)):
        return {module: Path(str(spec.origin))}
    files: dict[str, Path] = {}
    seen: set[str] = set()
    waiting = list(_with_parents(module))
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        file = _own_file(name, folders)
        if file:
            files[name] = file
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting += imported_by(_content(file), package)
    return dict(sorted(files.items()))


def file_digest(file: Path) -> str:
    """Return a text that changes with the file's content, but not with its kind of line ending."""
    return hashlib.sha256(_content(file).replace(b"\r\n", b"\n")).hexdigest()[:16]


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:  # An editor is replacing it. Importing it will say so if the trouble lasts.
        return b""


def _own_file(name: str, folders: Sequence[str]) -> Path | None:
    """Return the module's file if it is the user's own, and otherwise None."""
    if name.partition(".")[0] == __name__.partition(".")[0]:
        return None  # A checkout of foldwise is not the user's code.
    spec = find_module(name, folders)
    if spec is None or not spec.has_location or is_installed(str(spec.origin)):
        return None
    return Path(str(spec.origin))


@lru_cache(maxsize=1024)
def imported_by(source: bytes, package: str) -> tuple[str, ...]:
    """Return every name in the source's import statements that may be a module's, with its parents."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            names += [".".join(filter(None, [base, node.module, alias.name])) for alias in node.names]
    return tuple(parent for name in names for parent in _with_parents(name))


def _with_parents(name: str) -> Iterator[str]:
    """Yield a dotted name's parents and then the name itself: a, a.b, a.b.c."""
    parts = name.split(".")
    for length in range(1, len(parts) + 1):
        yield ".".join(parts[:length])
