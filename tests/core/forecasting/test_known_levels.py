"""A known category is forecast only at the levels whose effects were learned."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.forecasting.known_levels import with_new_levels
from tests.core.forecasting.series import around, fitted

pytestmark = pytest.mark.slow

WEEKS = pd.date_range("2022-01-03", periods=110, freq="7D")
SALES = {"plain": 100, "tv": 200, "flyer": 130}


def plan(*levels, start=100):
    return pd.DataFrame({"t": WEEKS[start : start + len(levels)], "promo": levels})


@pytest.fixture(scope="module")
def history():
    promo = pd.Series(np.random.default_rng(0).choice(list(SALES), 100, p=[0.7, 0.15, 0.15]))
    return around(promo.map(SALES), WEEKS[:100]).assign(promo=promo)


@pytest.fixture(scope="module")
def result(history):
    return fitted(history, 2, known="promo")


@pytest.fixture(params=["future", "source"])
def forecast_of(request, result, history):
    if request.param == "future":
        return lambda plans: result.forecast(future=plans)
    return lambda plans: result.forecast(history=pd.concat([history, plans]))


def test_a_new_level_is_refused_by_name(forecast_of):
    with pytest.raises(InputError, match=r"'television' in 2023-12-11\..*'plain', 'flyer' and 'tv'"):
        forecast_of(plan("tv", "television"))


def test_a_planned_blank_is_refused_if_training_saw_none(forecast_of):
    with pytest.raises(InputError, match=r"no value for 2023-12-11\..*such as 'plain'"):
        forecast_of(plan("tv", None))


def test_other_spellings_match_and_later_plans_do_not_matter(forecast_of):
    np.testing.assert_allclose(forecast_of(plan("TV", "Plain ", "radio")).prediction, [200, 100], rtol=0.05)


def test_a_history_in_another_case_has_the_trained_levels(result, history):
    source = pd.concat([history, plan("tv", "plain")])
    forecast = result.forecast(history=source.assign(promo=source.promo.str.upper()))
    np.testing.assert_allclose(forecast.prediction, [200, 100], rtol=0.05)


@pytest.mark.filterwarnings("ignore:y has been multiplied")
def test_a_level_that_is_new_in_the_history_does_not_shift_the_forecast(result, history):
    later = pd.concat([history, plan("radio", "radio", "radio").assign(y=180.0)])
    forecast = result.forecast(history=later, future=plan("plain", "tv", start=103))
    np.testing.assert_allclose(forecast.prediction, [100, 200], rtol=0.05)


def test_training_works_beside_a_new_planned_level_and_a_blank_means_nothing_planned(history):
    source = pd.concat([history, plan("radio", "tv")])
    result = fitted(source.assign(promo=source.promo.mask(source.promo == "plain")), 2, known="promo")

    assert result.verdict != "FAIL"
    with pytest.raises(InputError, match=r"'radio'.*'tv' and a blank\. Map the new level"):
        result.forecast()
    np.testing.assert_allclose(result.forecast(future=plan(None, "tv")).prediction, [100, 200], rtol=0.05)


@pytest.mark.parametrize("reference", ["plain", None])
def test_a_version_without_a_recorded_reference_finds_it_in_the_history(result, reference):
    stored = replace(result.evidence.backtest.inputs, references={}, unlearned={})

    inputs = with_new_levels(stored, plan("tv", reference, reference, "radio"))

    assert inputs.references == {"promo": reference}
    assert inputs.unlearned == {"promo": ("radio",)}
