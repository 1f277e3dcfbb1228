"""Copies of an Evidence in which some fields of one part are changed."""

from dataclasses import replace


def with_data(evidence, **fields):
    return replace(evidence, data=replace(evidence.data, **fields))


def with_fit(evidence, **fields):
    return replace(evidence, fit=replace(evidence.fit, **fields))


def with_unusual_rows(evidence, **fields):
    return replace(evidence, unusual_rows=replace(evidence.unusual_rows, **fields))


def from_reader(evidence, version):
    """Return the Evidence as if this older version of the reader had typed its table."""
    return with_data(evidence, profile=replace(evidence.data.profile, reader=version))
