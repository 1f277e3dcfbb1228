"""How a value and its limits are written."""

import math

import pytest

from foldwise.core.checks.check import Thresholds
from foldwise.core.wording import percent


@pytest.mark.parametrize(
    ("limits", "value", "spec", "text"),
    [
        (Thresholds(0.8, None), 0.7996, ".2f", "0.7996"),
        (Thresholds(0.8, None), 0.8004, ".2f", "0.80"),
        (Thresholds(0.05, 0), -0.00002, ".3f", "-0.00002"),
        (Thresholds(0.05, None, higher_is_better=False), 0.0503, ".0%", "5.03%"),
        (Thresholds(0.5, None, higher_is_better=False), 0.502, ".2g", "0.502"),
        (Thresholds(30, 1000, higher_is_better=False, inclusive=False), 999.96, ",.1f", "999.96"),
        (Thresholds(10, None, higher_is_better=False), math.inf, ".0%", "inf%"),
    ],
)
def test_a_value_is_never_rounded_to_the_other_side_of_a_limit(limits, value, spec, text):
    assert limits.format(value, spec) == text


def test_limits_say_where_the_check_fires():
    assert str(Thresholds(0.8, 0.6)) == "WARN below 0.8, FAIL below 0.6"
    assert str(Thresholds(2, 2)) == "FAIL below 2"
    assert str(Thresholds(30, None, higher_is_better=False, inclusive=False)) == "WARN at 30 or above"
    assert Thresholds(0.025, None, higher_is_better=False).describe(percent) == "WARN above 2.5%"
