"""The user's modules as a version stores them, so that editing or moving their files changes no score.

They are imported inside a package that is named after their content. So two versions of one module can
live in one process, as a champion's and a candidate's do, and neither hides the file that is there now.
"""

import builtins
import hashlib
import linecache
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from foldwise.core.user_code.importing import folder_of
from foldwise.core.user_code.modules import source_files

PREFIX = "stored_code_"

_packages: set[str] = set()
_lock = threading.Lock()


@dataclass(frozen=True)
class StoredModule:
    """The source of one of the user's modules, as it was at training."""

    file: str  # Where it was, which is still its `__file__`.
    source: str

    @property
    def is_package(self) -> bool:
        return Path(self.file).stem == "__init__"


def read_modules(names: Iterable[str]) -> dict[str, StoredModule]:
    """Return the source of the user's own modules among these, and of those of theirs that they import."""
    files: dict[str, Path] = {}
    for name in names:
        folders = None if name == "__main__" else folder_of(name)
        if folders:
            files |= source_files(name, folders)
    return {
        name: StoredModule(str(file), decode_source(file.read_bytes()))
        for name, file in sorted(files.items())
        if file.suffix == ".py"
    }


def modules_digest(modules: Mapping[str, StoredModule]) -> str:
    """Return hexadecimal digits that change with the name or the text of any of the modules."""
    parts = [part for name, module in modules.items() for part in (name, module.source)]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def importable_names(modules: Mapping[str, StoredModule]) -> dict[str, str]:
    """Make the modules importable, and return the name under which each one is. It runs none of them."""
    if not modules:
        return {}
    package = PREFIX + modules_digest(modules)
    with _lock:
        if package not in _packages:
            _packages.add(package)
            sys.meta_path.insert(0, _Importer(package, modules))
    return {name: f"{package}.{name}" for name in modules}


class _Importer(MetaPathFinder, Loader):
    """An import hook that serves the stored modules from within one generated package."""

    def __init__(self, package: str, modules: Mapping[str, StoredModule]) -> None:
        self._package = package
        self._modules = {f"{package}.{name}": module for name, module in modules.items()}
        self._top_levels = {name.partition(".")[0] for name in modules}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._modules:
            return ModuleSpec(name, self, is_package=self._modules[name].is_package)
        # The enclosing package has no file, and neither has a folder without an __init__.py.
        is_parent = any(other.startswith(f"{name}.") for other in self._modules)
        return ModuleSpec(name, self, is_package=True) if is_parent else None

    def exec_module(self, module: ModuleType) -> None:
        stored = self._modules.get(module.__name__)
        if stored is None:
            return
        # An error must quote the stored text, and not the line that the file has there today.
        file = f"{module.__name__}/{Path(stored.file).name}"
        linecache.cache[file] = (len(stored.source), None, stored.source.splitlines(keepends=True), file)
        vars(module).update(__file__=stored.file, __builtins__=vars(builtins) | {"__import__": self._import})
        exec(compile(stored.source, file, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Stand in for `import` within the stored modules, so that they find each other's stored text."""
        top_level = name.partition(".")[0]
        if level or top_level not in self._top_levels:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top_level}"]
