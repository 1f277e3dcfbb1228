"""Divides a sweep of cases between the default run and the slow one."""

import pytest


def slow(*values):
    """Return a case of a parametrized test that the default run leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)


def quick_at(places, cases):
    """Return the cases as parameters. Those at these places run by default, and the others are slow."""
    return [case if place in places else slow(*_values(case)) for place, case in enumerate(cases)]


def _values(case):
    return case if isinstance(case, tuple) else [case]
