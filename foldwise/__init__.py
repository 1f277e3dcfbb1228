"""Turn a table into a cross-validated, checked, versioned model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldwise.core.errors import InputError
from foldwise.core.finding import OwnFinding as Finding

if TYPE_CHECKING:
    from foldwise.api import compare, evaluate, load, run
    from foldwise.pipelines.embedding import build_definitions
    from foldwise.results.result import Comparison, Result

__all__ = [
    "Comparison",
    "Finding",
    "InputError",
    "Result",
    "build_definitions",
    "compare",
    "evaluate",
    "load",
    "run",
]

# The statistics take seconds to import, which `foldwise --help` must not pay.
_MODULES = {
    **dict.fromkeys(("compare", "evaluate", "load", "run"), "foldwise.api"),
    **dict.fromkeys(("Comparison", "Result"), "foldwise.results.result"),
    "build_definitions": "foldwise.pipelines.embedding",
}

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(import_module(_MODULES[name]), name)
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
