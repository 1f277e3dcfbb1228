"""The user's own checks, in the calls that store nothing."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.cli.request import parse_request
from foldwise.core.experiment import Experiment
from tests.own_code import write
from tests.pipeline.desk import Desk, sales

KEYS = {"target": "units", "model": "ols", "folds": 3}
MANUAL = Path(__file__).resolve().parents[1] / "docs" / "extending.md"


def findings(*checks, table=None, **keys):
    result = foldwise.evaluate(sales() if table is None else table, checks=checks, **KEYS | keys)
    return result.to_dict()["checks"], result


def always(status, name):
    def check(result):
        return foldwise.Finding(status, f"It is <i>{status}</i>.", np.float32(0.5))

    check.__name__ = name
    return check


def test_the_manuals_check_fails_the_share_that_plain_least_squares_puts_below_zero(code_folder):
    section = MANUAL.read_text(encoding="utf-8").partition("## Your own checks\n")[2]
    write(code_folder / "experiments/rules.py", re.search(r"```python\n(.*?)```", section, re.S)[1])
    file = write(code_folder / "experiments/houses.yaml", re.search(r"```yaml\n(.*?)```", section, re.S)[1])
    houses = sales()[["visits", "stock"]].assign(
        price=lambda t: 2 * t.visits + t.stock - 25 + sales(1).stock / 5
    )
    houses.to_csv(code_folder / "experiments/houses.csv", index=False)
    result = foldwise.evaluate(file, model="ols")

    X, fold = np.c_[np.ones(len(houses)), houses[["visits", "stock"]]], result.out_of_fold["fold"].to_numpy()
    below = sum(
        (X[fold == k] @ np.linalg.lstsq(X[fold != k], houses.price[fold != k])[0] < 0).sum()
        for k in set(fold)
    )
    assert below > 0
    assert result.checks.value["no_negative_prices"] == pytest.approx(below / len(houses))
    assert result.verdict == "FAIL"


def test_each_status_counts_in_the_verdict_and_shows_as_text(tmp_path):
    checks = [always(status, f"is_{status}") for status in ("pass", "skip", "fail")]
    found, result = findings(*checks, waive={"is_fail": "agreed"})
    result.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")

    assert [found[check.__name__]["status"] for check in checks] == ["PASS", "SKIP", "FAIL"]
    assert (found["is_fail"]["waived"], found["is_fail"]["value"], result.verdict) == ("agreed", 0.5, "WARN")
    assert "is_fail: It is <i>fail</i>. Waived: agreed" in str(result)
    assert all(check.__name__ in page for check in checks)
    assert "<i>fail</i>" not in page


def raises(result):
    return result.coefficients.loc["no such term"]


def exits(result):
    raise SystemExit(0)


def returns_true(result):
    return True


def misspells(result):
    return foldwise.Finding("OK", "Fine.")


def leaks(result):
    raise ConnectionError("postgresql://ann:hunter2@db/sales is down")


@pytest.mark.slow
def test_a_check_that_breaks_is_a_fail_with_the_users_line_and_no_waiver_covers_it():
    found, result = findings(raises, exits, returns_true, misspells, leaks, waive={"raises": "known"})
    line = raises.__code__.co_firstlineno + 1

    assert {each["status"] for each in list(found.values())[-5:]} == {"FAIL"}
    assert (
        f'test_own_checks.py, line {line}: return result.coefficients.loc["no' in found["raises"]["message"]
    )
    assert found["raises"]["waived"] is None
    assert "returned a value of type bool" in found["returns_true"]["message"]
    assert 'return foldwise.Finding("OK"' in found["misspells"]["message"]
    assert "hunter2" not in json.dumps(result.to_dict())


@pytest.mark.parametrize(
    "n", [400, pytest.param(21_000, marks=pytest.mark.slow)], ids=["in the sample", "beyond it"]
)
def test_a_check_sees_what_the_caller_will_and_cannot_spoil_it_for_the_next(n):
    table = sales(n=n).set_index("order_id").assign(w=lambda t: 1 + (t.region == "west"))
    table.loc[table.index[::7], "units"] = np.nan
    seen = {}

    def spoils(result):
        result.out_of_fold["prediction"] = 0
        return foldwise.Finding("PASS", "")

    def looks(result):
        seen.update(
            held_out=result.out_of_fold, scores=result.predict(table), checks=list(result.checks.index)
        )
        return foldwise.Finding("PASS", "")

    found, result = findings(spoils, looks, table=table, weight="w")

    pd.testing.assert_frame_equal(seen["held_out"], result.out_of_fold)
    pd.testing.assert_frame_equal(seen["scores"], result.predict(table))
    assert seen["held_out"]["actual"].equals(table.units.dropna().rename("actual"))
    assert seen["checks"] == list(found)[:-2]


def test_a_check_of_a_forecast_can_forecast():
    days = pd.date_range("2024-01-01", periods=120)
    table = pd.DataFrame({"day": days, "units": 50 + 5 * days.day_of_week + sales(n=120).stock})

    def next_week(result):
        return foldwise.Finding("WARN", "", result.forecast()["prediction"].sum())

    found, result = findings(next_week, table=table, time="day", horizon=7)

    assert found["next_week"]["value"] == result.forecast()["prediction"].sum()


@pytest.mark.slow
def test_compare_recommends_no_model_that_fails_one():
    def is_sparse(result):
        return foldwise.Finding("PASS" if result.to_dict()["model"] == "lasso" else "FAIL", "")

    comparison = foldwise.compare(
        sales(n=80)[["price", "visits", "units"]], target="units", folds=2, checks=[is_sparse]
    )

    assert comparison.recommended == "lasso"
    assert comparison.ranking.failed_checks["ols"] == ["is_sparse"]


def test_functions_without_a_path_differ_by_their_code_and_by_the_values_bound_to_them():
    def at_least(result, limit): ...

    def text(check):
        return Experiment(name="t", source="t.csv", checks=[check]).checks[0]

    assert text(raises) == f"{__name__}:raises"
    assert text(always("PASS", "rule")) == text(always("PASS", "rule")) != text(always("FAIL", "rule"))
    assert text(partial(at_least, limit=1)) != text(partial(at_least, limit=2))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"checks": [lambda result: None]}, "a lambda has no name"),
        ({"checks": [always("PASS", "drift")]}, "the name of one of foldwise's checks"),
        ({"checks": [always("PASS", "rule"), always("FAIL", "rule")]}, "the name of the check"),
        ({"checks": [always("PASS", "größe")]}, "cannot name a check"),
        ({"checks": ["rules.py"]}, "Write it as module:function"),
        ({"checks": ["math:pi"]}, "must be a function that takes one argument"),
        ({"checks": [always]}, "must be a function that takes one argument"),
        ({"checks": [raises], "waive": {"raise": "why"}}, "Did you mean 'raises'"),
        ({"checks": [raises], "thresholds": {"raises": {"warn": 1}}}, "Set its limits in its function"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_the_table_is_read(keys, said):
    with pytest.raises(foldwise.InputError, match=said):
        foldwise.evaluate("absent.csv", target="units", **keys)


def test_the_flag_adds_to_the_files_checks_and_a_print_leaves_the_json_whole(code_folder):
    source = """
        from foldwise import Finding
        print("importing")

        def one(result):
            print("checking")
            return Finding("FAIL", "No.")

        two = one
    """
    write(code_folder / "talker.py", source)
    desk = Desk(code_folder)
    desk.export(sales())
    file = desk.experiment(checks=["talker:one"], **KEYS)

    ran = desk("check", file, "--check", "talker:two", "--json")

    assert (ran.status, list(ran.json["checks"])[-2:]) == (3, ["one", "two"])
    assert parse_request([file, "--unset", "checks", "--check", "talker:two"]).experiment().checks == (
        "talker:two",
    )
