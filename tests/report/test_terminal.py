import io
import re
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

from foldwise.core.comparison import Candidate, rank
from foldwise.core.finding import Finding, Status
from foldwise.report import formats
from foldwise.report.commands import command_for, keywords_for
from foldwise.report.console import as_table
from foldwise.report.terminal import ranking, summary
from foldwise.report.text_table import TextTable

HOSTILE = "<b>x</b> $_$ [a](b)"


def printed(renderable, width=100):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable, crop=False)
    return console.file.getvalue()


def flat(renderable):
    return " ".join(printed(renderable).split())


def candidate(name, result):
    return Candidate(name, result.evidence.experiment, result)


@pytest.mark.filterwarnings("error")
def test_the_summary_names_every_check_and_fits_a_screen(result):
    text = printed(summary(result))
    lines = text.splitlines()

    assert lines[1].startswith(result.verdict)
    assert all(name in text for name in result.findings)
    assert len(lines) <= 50
    assert all(
        cell_len(line) <= 100 or line.lstrip().startswith(("--", "foldwise ")) or "=" in line.split()[0]
        for line in lines
    )


def test_the_score_stands_against_the_baseline(case):
    metrics = case("ridge").evidence.metrics

    assert (
        f"R2 is {metrics.cv['r2']:.3f} ± {metrics.cv_std['r2']:.3f} on held-out rows, "
        f"compared with {metrics.baseline['r2']:.3f} for the baseline (always predicting the mean)."
    ) in flat(summary(case("ridge")))


def test_the_cost_is_given_whatever_the_metric(case):
    result = case("decided")
    experiment = result.evidence.experiment.changed(metric="roc_auc")
    model = replace(result.evidence.model, experiment=experiment)
    by_auc = replace(result, evidence=replace(result.evidence, model=model))

    assert f"Its errors cost {formats.score(result.evidence.metrics.cv['cost'])} per row" in flat(
        summary(by_auc)
    )
    assert "Its errors cost" not in flat(summary(result))


def test_the_gravest_finding_leads_and_passes_are_folded_away(case):
    findings = {
        "convergence": Finding(Status.PASS, "All is well."),
        "data_validation": Finding(Status.WARN, "Some blanks."),
        "generalization": Finding(Status.FAIL, "A gap."),
        "performance": Finding(Status.WARN, "Low."),
    }

    text = flat(summary(replace(case("ridge"), findings=findings)))

    assert (
        "FAIL generalization: A gap. The same cause probably explains performance (WARN). "
        "WARN data_validation: Some blanks. PASS convergence "
    ) in text
    assert "All is well" not in text


@pytest.mark.parametrize("width", [30, 47, 80])
def test_remedies_and_commands_stay_on_one_line(case, width):
    remedy = (
        "--exclude 'date  of refund' --exclude 'amount that was refunded to the customer' --group patient"
    )
    command = f"foldwise run 'my table.csv' --target 'price [EUR]' {remedy}"
    change = {"exclude": ["date  of refund", "amount that was refunded to the customer"], "group": "patient"}
    finding = Finding(Status.FAIL, "It leaks.", remedy=remedy, change=change)

    text = printed(
        summary(replace(case("ridge"), findings={"leakage": finding}), next_steps=[command]), width
    )

    assert f" {keywords_for(change)}\n" in text
    assert text.splitlines()[-1] == f"  {command}"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ols", r"Per unit p-value area \+\S+ \+[23]\.\d+ <0.001 kind\[villa\]"),
        ("logistic", r"Odds ratio per SD or level area \d"),
        ("tree", r"Rule Predicts Probability Rows area (<=|>) \d"),
        ("kmeans", r"Segment Rows Main traits 0 \d+ (high|low) "),
        ("pca", r"Largest loadings pc1 \d+% (area|price) \(\+0\.\d\d\)"),
        (
            "claims",
            r"claims per years, on .* the overall rate\)\. Deviance .* Relativity .* kind\[van\] [12]\.\d",
        ),
        ("weighted", r"claims, weighted by years, on .* the weighted mean"),
        (
            "boosting",
            r"Effect area \d+% On average, rows with area = \S+ have a predicted price that is \S+ higher",
        ),
        ("decided", r"of the rows with price = top, the model finds \d+%.* Slice .*(slice of|Where) kind"),
        ("lasso", r"Tuning chose alpha = \d"),
        ("blanks", r"Note Dropped \d+ rows"),
        ("waived", r"the failure of .*baseline.* waived.* Waived: <b>x</b>"),
    ],
)
def test_it_says_what_is_particular_to_the_model(case, name, expected):
    assert re.search(expected, flat(summary(case(name))))


def test_it_says_whether_the_champion_moved(case):
    standing = {"name": "houses", "version": 4, "champion": False, "reason": "It failed baseline."}

    assert "is not the champion. It failed baseline." in flat(summary(case("noise"), registry=standing))


def test_markup_and_escape_codes_in_names_stay_text(case):
    text = printed(summary(case("hostile")))

    assert HOSTILE in text and "[red]" in text and "\x1b" not in text


def test_the_ranking_shows_each_model_and_how_to_train_the_recommended_one(case):
    broken = Candidate("huber", case("huber").evidence.experiment, error="Too [few] rows.")
    comparison = rank([candidate("ols", case("ols")), candidate("lasso", case("no terms kept")), broken])

    lines = printed(ranking(comparison)).splitlines()

    assert re.match(rf"ols +{case('ols').evidence.metrics.cv['r2']:.3f} ± \S+ +(PASS|WARN) +best", lines[1])
    assert re.match(r"lasso .* FAIL +worse \(p<0.001\)", lines[2])
    assert "Error huber could not be trained. Too [few] rows." in lines
    assert lines[-1].strip() == command_for(case("ols").evidence.experiment)


def test_a_ranking_of_failures_recommends_nothing(case):
    text = flat(ranking(rank([candidate("ridge", case("noise"))])))

    assert "No model passes" in text and "foldwise run" not in text
    assert case("noise").headlines[0].finding.message[:40] in text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (formats.number(1234567.8), "1,234,568"),
        (formats.number(999.97), "1,000"),
        (formats.number(-0.00001234567), "-1.235e-5"),
        (formats.number(2e100, signed=True), "+2e100"),
        (formats.number(float("inf")), "∞"),
        (formats.score(0.00003), "3e-5"),
        (formats.score(float("nan")), "n/a"),
        (formats.percent(0.998), ">99%"),
    ],
)
def test_numbers_are_written_for_people(written, expected):
    assert written == expected


def test_a_table_of_intervals_loses_nothing_on_a_narrow_screen():
    headings = ["Ethnicity", "Rows", "Actual mean", "Mean prediction", "Mean error", "Mean absolute error"]
    figures = ["531 (434 to 628)", "539 (448 to 630)", "+8.17 (-11.9 to +28.2)", "84.3 (73.2 to 95.4)"]
    row = ["African American", "99", *figures]

    text = printed(as_table(TextTable(headings, [row])), width=80)

    assert sorted(text.split()) == sorted(" ".join([*headings, *row]).split())
