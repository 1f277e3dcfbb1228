"""`ols` against the exact solution, on problems harder than NIST's."""

import numpy as np
import pytest

from benchmarks.digits import HARD_PROBLEMS, correct_digits, exact_solution
from foldwise.core.training import plan
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, numbers


@pytest.mark.parametrize("name", quick_at([0, 2], HARD_PROBLEMS))
def test_coefficients_are_right_to_the_last_digit(name):
    problem = HARD_PROBLEMS[name]()

    document = cross_validated(numbers(problem.X, problem.y), **problem.keys).to_dict()

    estimates, std_errors = exact_solution(problem)
    assert correct_digits(column(document, "estimate"), estimates) >= 15
    assert correct_digits(column(document, "std_error"), std_errors) >= 9


def test_refinement_also_corrects_a_factor_made_from_cross_products(monkeypatch):
    monkeypatch.setattr(plan, "CHEAP_QR", 0)
    problem = HARD_PROBLEMS["mean 1e9 times the spread"]()

    document = cross_validated(numbers(problem.X, problem.y), **problem.keys).to_dict()

    assert correct_digits(column(document, "estimate"), exact_solution(problem)[0]) >= 15


def test_the_saved_pipeline_predicts_what_the_coefficients_say():
    problem = HARD_PROBLEMS["degree 10, large residuals"]()
    frame = numbers(problem.X, problem.y)

    result = cross_validated(frame, **problem.keys)

    exact = exact_solution(problem)[0]
    expected = [float(sum(b * type(b)(x) ** k for k, b in enumerate(exact))) for x in frame.x0]
    np.testing.assert_allclose(
        result.model.predict(frame), expected, atol=1e-11 * np.abs(expected).max(), rtol=0
    )
