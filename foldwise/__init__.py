"""Turn a table into a cross-validated, checked, versioned model."""

from typing import TYPE_CHECKING, Any

from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.api import evaluate

__all__ = ["InputError", "evaluate"]


def __getattr__(name: str) -> Any:
    # The statistics take seconds to import, which `foldwise --help` must not pay.
    if name == "evaluate":
        from foldwise.api import evaluate

        return evaluate
    raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
