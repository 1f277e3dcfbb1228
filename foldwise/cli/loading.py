"""Imports the large libraries without the cost of garbage collection."""

import gc
import sys
from importlib import import_module

MLFLOW = ("foldwise.resources.tracking.registry", "mlflow", "mlflow.store.tracking.sqlalchemy_store")
DAGSTER = ("foldwise.pipelines.launch", "dagster._core.storage.sqlite_storage")


def load(*modules: str) -> None:
    """Import the modules with the garbage collector paused, and exempt their objects from later collections.

    They make a million objects that are never freed, which the collector would search again and again.
    """
    if all(module in sys.modules for module in modules):
        return
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
