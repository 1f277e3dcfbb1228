"""An estimator as a skops file, with what it takes to load it: its types, libraries and own modules."""

import io
import json
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.serialization import Array
from foldwise.core.user_code.errors import describe_error
from foldwise.core.user_code.modules import imported_by
from foldwise.core.user_code.stored_modules import StoredModule, importable_names, read_modules

SCHEMA = "schema.json"
# Of Python's own library, a file may name only what holds data or computes with it.
PLAIN_MODULES = {"collections", "datetime", "decimal", "fractions", "math", "pathlib", "random", "zoneinfo"}
PLAIN_BUILTINS = (
    *("NoneType", "bool", "bytearray", "bytes", "complex", "dict", "float", "frozenset", "int", "list"),
    *("object", "range", "set", "slice", "str", "tuple", "abs", "len", "max", "min", "round", "sum"),
)
PLAIN_NAMES = {"functools.partial", "operator.itemgetter", *(f"builtins.{name}" for name in PLAIN_BUILTINS)}
TOP_LEVEL_REMEDY = "Define it at the top level of a module, and import it from there."


@dataclass(frozen=True)
class EstimatorFile:
    """An estimator serialised with skops, with the types, libraries and modules that loading it needs."""

    content: Array  # The bytes of the skops file.
    types: tuple[str, ...]  # Those in it that skops does not trust by itself.
    requirements: tuple[str, ...]  # Such as lightgbm==4.7.0.
    modules: dict[str, StoredModule]  # The user's own that define some of those types, by name.

    @classmethod
    def of(cls, estimator: Any, name: str) -> "EstimatorFile":
        """Return the estimator's file, or raise an InputError that calls the estimator by `name`."""
        import skops.io

        try:
            content = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
            types = skops.io.get_untrusted_types(data=content)
        except Exception as error:
            raise unstorable_error(
                name, f"skops raised {describe_error(error)}. Leave that part out."
            ) from error
        for kind in types:
            if kind.endswith(".<lambda>"):
                raise unstorable_error(
                    name, "it holds a lambda. Use a function from the top level of a module."
                )
            if not may_be_trusted(kind):
                raise unstorable_error(name, f"it holds {kind}, which is not safe to load. Leave it out.")
        modules = read_modules(_module_names(types))
        libraries = {*_module_names(types), *_imports_of(modules)}
        own = {module.partition(".")[0] for module in modules}
        requirements = _requirements({library.partition(".")[0] for library in libraries} - own)
        return cls(np.frombuffer(content, dtype=np.uint8), tuple(types), requirements, modules)

    def load(self, name: str) -> Any:
        """Return the estimator. This imports its libraries, and runs the stored text of its own modules."""
        import skops.io

        self._compare_libraries(name)
        names = importable_names(self.modules)
        content = _renamed(self.content.tobytes(), names) if names else self.content.tobytes()
        trusted = [_renamed_type(kind, names) for kind in self.types if may_be_trusted(kind)]
        try:
            with redirect_stdout(sys.stderr):
                return skops.io.loads(content, trusted=trusted)
        except ModuleNotFoundError as error:
            remedy = f" Install what it was trained with: pip install {' '.join(self.requirements)}"
            raise InputError(
                f"{name} cannot be loaded: {error}.{remedy * bool(self.requirements)}"
            ) from error
        except Exception as error:
            raise InputError(f"{name} cannot be loaded: {describe_error(error)}.") from error

    def require_loadable(self, name: str) -> Any:
        """Return the estimator from a file that this process has just made, or refuse it as unstorable."""
        for kind in self.types:
            module, _, attribute = kind.rpartition(".")
            if module in (*self.modules, "__main__") and not hasattr(sys.modules[module], attribute):
                raise unstorable_error(
                    name, f"{attribute} is defined inside a function or a class. {TOP_LEVEL_REMEDY}"
                )
        try:
            return self.load(name)
        except InputError as error:
            cause = describe_error(error.__cause__ or error)
            raise unstorable_error(name, f"loading it again raised {cause}. Leave that part out.") from error

    def require_portable(self, name: str) -> None:
        """Refuse a type that only this process has, such as a class that a notebook defines."""
        for kind in self.types:
            if kind.startswith("__main__."):
                raise unstorable_error(
                    name, f"only this Python session has {kind.partition('.')[2]}. {TOP_LEVEL_REMEDY}"
                )

    def _compare_libraries(self, name: str) -> None:
        """Warn of each library whose installed release is not the one that the estimator was trained with."""
        for requirement in self.requirements:
            library, _, trained = requirement.partition("==")
            installed = next((each.version for each in metadata.distributions(name=library)), trained)
            if installed != trained:
                warnings.warn(
                    f"{name} was trained with {library} {trained}, and {installed} is installed. Its scores "
                    "may differ. Train it again, or install that release.",
                    stacklevel=2,
                )


def unstorable_error(name: str, why: str) -> InputError:
    return InputError(f"{name} cannot be stored with skops, and foldwise never uses pickle: {why}")


def may_be_trusted(kind: str) -> bool:
    """Return whether a stored file may name this class or function. It may not name `os.system` or `eval`."""
    top_level = kind.partition(".")[0]
    return top_level not in sys.stdlib_module_names or top_level in PLAIN_MODULES or kind in PLAIN_NAMES


def _module_names(types: Iterable[str]) -> list[str]:
    """Return the modules that define these. A bound method is named with its class, after its module."""
    names = []
    for kind in types:
        module = kind.rpartition(".")[0]
        names.append(module if module in sys.modules else module.rpartition(".")[0] or module)
    return list(dict.fromkeys(names))


def _imports_of(modules: Mapping[str, StoredModule]) -> list[str]:
    imports: list[str] = []
    for name, module in modules.items():
        package = name if module.is_package else name.rpartition(".")[0]
        imports += imported_by(module.source.encode(), package)
    return imports


_distributions: Callable[[], Mapping[str, list[str]]] = cache(metadata.packages_distributions)


def _requirements(top_levels: Iterable[str]) -> tuple[str, ...]:
    """Return the installed releases of the packages that provide these modules."""
    packages = {package for name in top_levels for package in _distributions().get(name, ())}
    return tuple(f"{package}=={metadata.version(package)}" for package in sorted(packages))


def _renamed_type(kind: str, names: Mapping[str, str]) -> str:
    """Return a type's dotted name with its module renamed, if `names` has a new name for that module."""
    module = max((name for name in names if kind.startswith(f"{name}.")), key=len, default=None)
    return kind if module is None else names[module] + kind.removeprefix(module)


def _renamed(content: bytes, names: Mapping[str, str]) -> bytes:
    """Return the skops file with each of these modules under its new name."""

    def rename(node: dict[str, Any]) -> dict[str, Any]:
        is_own = "__loader__" in node and node.get("__module__") in names
        return node | {"__module__": names[node["__module__"]]} if is_own else node

    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(copy, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(
                member, json.dumps(json.loads(data, object_hook=rename)) if member == SCHEMA else data
            )
    return copy.getvalue()
