"""Each place shows a remedy in its own terms, and what it shows gives the changed experiment."""

import html
import re
import shlex
from dataclasses import replace

import pytest

from foldwise.assets.displays.findings import asset_check
from foldwise.cli.request import parse_request
from foldwise.core.finding import Finding, Status
from foldwise.reading.experiments import load_experiment
from foldwise.report.advice import Invocation, outcome
from foldwise.report.page import notebook_frame, render_report
from foldwise.report.terminal import summary
from tests.core.checks.tables import amounts, judged
from tests.report.test_page import words
from tests.report.test_terminal import flat, printed

CHANGE = {
    "model": "huber",
    "params": {"alpha": 1e-05, "transform": {"on": "log"}},
    "exclude": ["it's <b>", "01", "a: b"],
    "query": "SELECT * -- all\n```\nFROM source",
    "group": None,
}
OUTCOME = "Leaving out age clears this, and the R2 goes from 0.951 to 0.950."
TWINS = Finding(
    Status.WARN,
    f"age is e.g. area. {OUTCOME}",
    change={"exclude": ["age"]},
    remedy="--exclude age",
    outcome=OUTCOME,
)
PASSED = dict.fromkeys(("baseline", "generalization", "performance"), Finding(Status.PASS, "Fine."))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def finding_of(case):
    """The ridge model of houses.csv, with these findings."""

    def finding_of(**findings):
        evidence = case("ridge").evidence
        model = replace(evidence.model, experiment=evidence.experiment.changed(source="houses.csv"))
        return replace(case("ridge"), evidence=replace(evidence, model=model), findings=PASSED | findings)

    return finding_of


def steps(result):
    section = render_report(result, []).split("What to do next")[1].split("</ol>")[0]
    return [words(f"<body>{step}") for step in section.split("<li>")[1:]]


def test_a_command_comes_back_whole_with_the_change_made_and_no_more():
    request = parse_request(shlex.split("t.csv --target y --model ols --param std_errors=hc3 --group g"))
    invocation = request.invocation("check")

    (instruction,) = invocation.instructions(replace(TWINS, change=CHANGE), request.experiment())

    assert parse_request(shlex.split(instruction.lines[0])[2:]).experiment() == request.experiment().changed(
        **CHANGE
    )
    assert (
        invocation.command({"model": "huber", "params": {}})
        == "foldwise check t.csv --target y --group g --model huber"
    )


def test_a_command_shows_no_password():
    invocation = parse_request(
        ["postgresql://ann:SECRET@db/shop", "--target", "y", "--name", "n"]
    ).invocation("run")

    assert (
        invocation.command({"folds": 3})
        == "foldwise run postgresql://ann@db/shop --target y --folds 3 --name n"
    )


def test_an_experiment_file_and_dagster_get_its_keys(tmp_path):
    file = tmp_path / "e.yaml"
    file.write_text("source: t.csv\ntarget: y\n")
    request, finding = parse_request(["e.yaml"]), replace(TWINS, change=CHANGE)
    changed = request.experiment().changed(**CHANGE)

    keys, once = request.invocation("run").instructions(finding, request.experiment())

    assert parse_request(shlex.split(once.lines[0])[2:]).experiment() == changed
    file.write_text(file.read_text() + "\n".join(keys.lines))
    assert (keys.label, load_experiment(file)) == ("In e.yaml, set:", changed)
    assert asset_check("outliers", finding).metadata["change"].value.split("\n") == [
        f"    {line}" for line in keys.lines
    ]


def test_python_gets_keyword_arguments(case, finding_of):
    (instruction,) = Invocation().instructions(
        replace(TWINS, change=CHANGE), case("ridge").evidence.experiment
    )

    assert eval(f"dict({instruction.lines[0]})") == CHANGE
    text = words(html.unescape(notebook_frame(finding_of(collinearity=TWINS))))
    assert "exclude=['age']" in text and "--exclude" not in text


def test_the_terminal_puts_the_whole_command_on_one_line_under_its_finding(finding_of):
    invocation = parse_request(["houses.csv", "--target", "price"]).invocation("check")

    text = printed(summary(finding_of(collinearity=TWINS), invocation=invocation), width=40)

    assert re.search(
        r"0\.950\.\n +To apply it:\n +foldwise check houses.csv --target price --exclude age\n", text
    )
    assert text.count("--exclude") == 1


def test_the_report_says_what_the_score_becomes_and_gives_a_command_and_keys(finding_of):
    result = finding_of(collinearity=TWINS)

    first, last = steps(result)

    assert first.startswith(f"collinearity: {OUTCOME} To apply it: foldwise check houses.csv --target price")
    assert "--exclude age" in first and last.startswith("Register it")
    assert "in an experiment file: exclude: [age]" in words(render_report(result, []))


def test_a_usable_model_is_given_two_things_to_do_at_most(finding_of):
    result = finding_of(**dict.fromkeys(("collinearity", "calibration", "duplicates"), TWINS))

    assert [step.split()[0] for step in steps(result)] == ["duplicates:", "collinearity:", "Register"]
    assert "This model can be used. 3 findings need attention." in flat(summary(result))


def test_rows_come_before_the_score_that_they_spoil_and_no_step_accepts_a_failure(finding_of):
    looser = "--threshold performance=0.1,0"
    result = finding_of(
        performance=Finding(Status.FAIL, f"Low: use {looser}.", remedy=looser),
        outliers=Finding(Status.FAIL, "Far out.", rows=(51, 4)),
        challenger=Finding(Status.FAIL, "Worse: use --waive challenger=x.", remedy="--waive challenger=x"),
    )

    assert "outliers: Look at rows 4 and 51." in steps(result)
    assert not re.search("waive|threshold", " ".join(steps(result)))


def test_a_cause_without_a_remedy_offers_that_of_a_finding_that_follows_from_it(finding_of):
    result = finding_of(generalization=Finding(Status.WARN, "A gap."), performance=TWINS)

    assert f"For performance: {OUTCOME} To apply it:" in flat(summary(result))


@pytest.mark.parametrize(("name", "loss"), [("ridge", "MSE"), ("logistic", "log loss")])
def test_the_summary_and_the_report_open_with_the_skill(case, name, loss):
    skill = case(name).to_dict()["metrics"]["skill"]
    sentence = (
        f"Skill is {skill:.3f}: the model's {loss} is {skill:.0%} lower than that of the best constant "
        "prediction."
    )

    assert sentence in flat(summary(case(name))) and sentence in words(render_report(case(name), []))


def test_an_outcome_is_told_whole_where_a_column_has_a_full_stop_in_its_name():
    table = amounts()
    result = judged(table.assign(**{"Est. total": 2 * table.y}))

    assert outcome(result.findings["leakage"]).startswith(
        "Leaving out Est. total clears this finding, and the R2"
    )
