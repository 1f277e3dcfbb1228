"""The words that Dagster is given to show."""

from html import escape

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from foldwise.assets.bad_input import flags_as_keys
from foldwise.assets.displays.values import as_markdown
from foldwise.pipelines.run_reporter import RunReporter
from foldwise.resources.runs import failure_of
from tests.pipeline.desk import AWKWARD, sales


@pytest.mark.parametrize(
    ("message", "step", "words"),
    [
        ("Name it with --target.", "", "Name it with `target`."),
        ("Use --feature or --model gd, which", "", "Use `features` or `model: gd`, which"),
        ("Add --read day_first=true.", "predictions", "Add `score: {read: {day_first: true}}`."),
        ("--read decimal=. or --read decimal=,", "", "`read: {decimal: '.'}` or `read: {decimal: ','}`"),
        ("Use --kind 'zip code=category'.", "", "Use `kinds: {zip code: category}`."),
        ("Add --table t.read.sheet=NAME.", "", "Add `tables: {t: {read: {sheet: NAME}}}`."),
        ("Run it with --replace, not a--target.", "", "Run it with --replace, not a--target."),
    ],
)
def test_a_remedy_is_worded_in_keys(message, step, words):
    assert flags_as_keys(message, step).partition("\n")[0] == words


@pytest.mark.parametrize("text", ["/data/my_sales-2024.csv", AWKWARD, "`a` * _b_", "# 1", "a &amp; b\\"])
def test_a_description_shows_as_its_text_whether_or_not_it_is_rendered(text):
    markdown = as_markdown(text)
    rendered = MarkdownIt().render(markdown).replace("<code>", "").replace("</code>", "")

    assert rendered == f"<p>{escape(text)}</p>\n"
    assert text in markdown


def test_bad_input_is_the_first_thing_that_a_failed_step_says(desk):
    desk.export(sales().assign(units=pd.date_range("2024-01-01", periods=400)))
    desk.experiment(folds=2)
    with desk.instance() as instance:
        reporter = RunReporter(instance)
        outcome = desk.materialize("raw_table", "standardized")
        (told,) = reporter.new_lines()
        failure = failure_of(instance, outcome.run_id)

    error = outcome.failure_data_for_node("sales__standardized").error
    assert "holds dates. Derive a number of days with `query`." in error.message
    assert (error.cause, error.context, error.stack) == (None, None, [])
    assert error.message.startswith(flags_as_keys(failure.reason))
    assert "`query`" in told.text
    assert (failure.kind, failure.reason.endswith("with --query.")) == ("input", True)
