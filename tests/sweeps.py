"""Divides a sweep of cases between the default run and the slow one."""

import pytest


def quick_at(places, cases):
    """Return the cases as parameters. Those at these places run by default, and the others are slow."""
    return [
        case if place in places else pytest.param(*_values(case), marks=pytest.mark.slow)
        for place, case in enumerate(cases)
    ]


def _values(case):
    return case if isinstance(case, tuple) else [case]
