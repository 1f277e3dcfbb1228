"""Standard errors under `group`, which are clustered if the residuals are correlated within groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.sweeps import quick_at
from tests.tables import column, cross_validated


def visits(patient_effect):
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(40), 10)
    dose = random.normal(size=40)[patient]
    y = dose + patient_effect * random.normal(size=40)[patient] + random.normal(size=400)
    return pd.DataFrame({"patient": patient, "dose": dose, "y": y})


@pytest.mark.parametrize(
    ("patient_effect", "params", "cov_type"),
    quick_at(
        [0, 1],
        [
            (1, {}, "cluster"),
            (0, {}, "nonrobust"),
            (1, {"std_errors": "classic"}, "nonrobust"),
            (1, {"std_errors": "hc3"}, "HC3"),
        ],
    ),
)
def test_the_errors_of_least_squares_are_those_of_statsmodels(patient_effect, params, cov_type):
    frame = visits(patient_effect)
    frame.loc[:14, "y"] = np.nan

    result = cross_validated(frame, target="y", model="ols", group="patient", params=params, folds=2)

    used = frame.dropna()
    clusters = {"groups": used.patient} if cov_type == "cluster" else None
    theirs = sm.OLS(used.y, sm.add_constant(used.dose)).fit(cov_type=cov_type, cov_kwds=clusters, use_t=True)
    np.testing.assert_allclose(column(result.to_dict(), "std_error"), theirs.bse)
    np.testing.assert_allclose(column(result.to_dict(), "p_value"), theirs.pvalues)
    assert any("clustered" in note.message for note in result.evidence.data.notes) == bool(clusters)


@pytest.mark.slow
def test_the_errors_of_logistic_regression_are_those_of_statsmodels():
    frame = visits(2).eval("y = y > 0")

    result = cross_validated(frame, target="y", group="patient", params={"C": "inf"}, folds=2)

    logit = sm.Logit(frame.y, sm.add_constant(frame.dose))
    theirs = logit.fit(cov_type="cluster", cov_kwds={"groups": frame.patient}, disp=False)
    np.testing.assert_allclose(column(result.to_dict(), "std_error"), theirs.bse, rtol=1e-6)
