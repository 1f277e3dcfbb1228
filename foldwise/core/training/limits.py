"""Refuses a model with too many terms or too great a need for memory, before anything is allocated."""

import contextlib
from pathlib import Path

import psutil

from foldwise.core.errors import InputError

MOST_TERMS = 20_000
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_few_terms(terms: int) -> None:
    if terms > MOST_TERMS:
        raise InputError(
            f"Encoding the features and taking their powers gives {terms:,} terms, and the limit is "
            f"{MOST_TERMS:,}. Lower `degree`, or choose fewer columns with --feature or --exclude."
        )


def require_memory(model: str, rows: int, terms: int, streams: bool) -> None:
    """Raise InputError if fitting would need more memory than is free.

    `streams` is true of a model that keeps a matrix of terms by terms, and not the rows.
    """
    needed = 8 * (terms + 4) * (10 * min(rows, terms) if streams else 4 * rows)
    free = _free_memory()
    if needed > free:
        remedy = (
            "Use fewer columns, or --model gd, which needs less memory for a wide table."
            if streams
            else "Use fewer rows (--query) or columns, or a model that reads in batches: ols, ridge, lasso, "
            "elastic_net, poisson, logistic or pca."
        )
        raise InputError(
            f"{model} needs about {needed / 1e9:.1f} GB of memory for {rows:,} rows and {terms:,} terms, "
            f"and {free / 1e9:.1f} GB is free. {remedy}"
        )


def _free_memory() -> int:
    """Return the bytes left under the tightest of the machine's, the process's and the container's limits."""
    process = psutil.Process()
    limits = [psutil.virtual_memory().available]
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else 0
    if cap > 0:
        limits.append(cap - process.memory_info().vms)
    with contextlib.suppress(OSError, ValueError):  # No container, or one whose limit is "max".
        limits.append(int(CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return max(min(limits), 0)
