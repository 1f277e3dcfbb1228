"""Results for tests that would not wait for the checks, or for trials of their remedies."""

from foldwise.results.result import Result
from tests.core.checks.tables import measured


def unchecked(frame, **keys):
    """Return a cross-validated model's Result, without findings or out-of-fold rows."""
    return Result(measured(frame, **keys), {})
