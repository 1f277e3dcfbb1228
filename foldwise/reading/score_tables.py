"""Tells a database table that foldwise wrote from the user's own, by a mark.

The mark is kept in the table's own definition, so it goes when the table is dropped. It holds a digest of
the table's name, so a renamed table, or a copy made for an archive, counts as the user's.
"""

import hashlib

DRAFT_PREFIX = "foldwise_draft_"


def mark_for(name: str) -> str:
    """Return the comment of a table of scores with this name."""
    return f"Written by foldwise, and replaced at each scoring ({_digest(name)})"


def draft_prefix(name: str) -> str:
    """Return how the name of a draft of this table starts."""
    return f"{DRAFT_PREFIX}{_digest(name)}_"


def is_marked(name: str, description: str | None) -> bool:
    """Return whether the table is foldwise's. `description` is its comment or, in SQLite, its definition."""
    return name.startswith(DRAFT_PREFIX) or mark_for(name) in (description or "")


def _digest(name: str) -> str:
    return hashlib.sha256(name.lower().encode()).hexdigest()[:8]
