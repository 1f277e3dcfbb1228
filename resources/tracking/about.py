"""The experiment's `about`, as MLflow shows it."""

import re
import string
from collections.abc import Mapping

LONGEST_DESCRIPTION = 5_000  # Within MLflow's limit for a tag.
PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")


def about_as_markdown(about: Mapping[str, str]) -> str:
    """Return the headings and their texts as a description, in which the user's text stays text."""
    parts = [
        f"**{_escaped(' '.join(heading.split()))}**\n\n{_escaped(text)}" for heading, text in about.items()
    ]
    return "\n\n".join(parts)[:LONGEST_DESCRIPTION]


def _escaped(text: str) -> str:
    """Return the text as Markdown that shows its punctuation and its line breaks as they are."""
    return "  \n".join(PUNCTUATION.sub(r"\\\g<0>", line.strip()) for line in text.strip().splitlines())
