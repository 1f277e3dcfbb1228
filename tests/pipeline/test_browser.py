"""The Dagster and MLflow UIs in Chromium."""

import base64
import os
import re
import shutil
import subprocess
from html import escape
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from foldwise.resources.tracking.tracker import VIEW
from tests.own_code import write_house_rules
from tests.pipeline.desk import AWKWARD, eventually, fetch, sales, stopping
from tests.postgres import free_port

pytestmark = pytest.mark.browser

PATIENCE = 90_000


@pytest.fixture(scope="module")
def served(new_desk):
    """A running `foldwise ui`, with one ridge version of a table in which two columns are twins."""
    desk = new_desk()
    table = sales().rename(columns={"price": AWKWARD})
    desk.export(table.assign(twin=2 * table[AWKWARD]))
    write_house_rules(desk, limit=1000)
    assert desk("run", desk.experiment(folds=3, checks=["house_rules:fits_the_shelf"])).status == 0
    with desk.ui() as ui:
        yield desk, ui


@pytest.fixture
def page(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1500, "height": 1000})
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    yield page
    page.screenshot(path=tmp_path / "last.png")
    page.close()


def test_a_model_is_materialized_from_the_launchpad_and_shows_its_checks_and_a_plot(served, page):
    desk, ui = served
    page.goto(f"{ui.dagster}/locations/foldwise/jobs/train_sales")
    page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
    editor = page.get_by_role("dialog").locator(".CodeMirror")
    expect(editor).to_contain_text("sales__raw_table")
    editor.click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text("ops: {sales__raw_table: {config: {model: lasso, params: {alpha: 0.01}}}}")
    page.wait_for_timeout(3000)  # The editor hands its text on only after a pause.
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
    eventually(lambda: desk.champion() == 2)
    assert desk.registry.champion("sales").facts.model == "lasso"

    page.goto(f"{ui.dagster}/assets/sales/model?view=checks&checkDetail=collinearity")
    expect(page.get_by_text("performance", exact=True).first).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="finding")).to_contain_text(AWKWARD)
    expect(page.get_by_role("row").filter(has_text="status")).to_contain_text("WARN")

    page.goto(f"{ui.dagster}/assets/sales/raw_table")
    expect(page.get_by_text(AWKWARD, exact=True).first).to_be_visible()

    page.goto(f"{ui.dagster}/assets/sales/model")
    link = page.locator(f'a[href^="{ui.mlflow}"]').first.get_attribute("href")
    page.get_by_role("row").filter(has_text="Importance by column").get_by_text("Show Markdown").click()
    plot = page.get_by_role("dialog").locator("img")
    eventually(lambda: plot.evaluate("image => image.naturalWidth"))
    assert escape(AWKWARD) in base64.b64decode(plot.get_attribute("src").partition(",")[2]).decode()

    page.goto(link)
    expect(page.get_by_role("heading", name="lasso v2")).to_be_visible()


def test_two_runs_line_up_in_mlflows_compare_view(served, page):
    desk, ui = served
    ran = desk.process("run", "experiments/sales.yaml", "--model", "huber", "--json")
    version = ran.json["registry"]["version"]

    page.goto(ui.mlflow_runs)
    for name in ("ridge v1", f"huber v{version}"):
        page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare").click()

    def row(key):
        return page.get_by_role("row").filter(has=page.get_by_text(key, exact=True)).first

    expect(row("model")).to_contain_text(re.compile("huber.*ridge|ridge.*huber"))
    expect(row("check.performance")).to_contain_text(re.compile("PASS.*PASS"))
    # The metrics are a grid without rows, which holds only those near its top.
    expect(page.get_by_role("link", name="cv_mae", exact=True)).to_be_attached()
    expect(page.get_by_text(f"{ran.json['metrics']['cv']['mae']:.3f}".rstrip("0")).first).to_be_attached()


def test_a_check_of_the_users_that_is_edited_while_the_ui_runs_blocks_a_promotion(served, page):
    desk, ui = served
    champion = desk.champion()
    write_house_rules(desk, limit=10)
    assert any("were reloaded" in line for line in ui.process.stdout)

    page.goto(f"{ui.dagster}/locations/foldwise/jobs/train_sales")
    page.get_by_role("button", name="Materialize all").click()
    refused = eventually(lambda: next((v for v in desk.registry.versions("sales") if v.refused), None))
    assert (refused.facts.failed_checks, desk.champion()) == ("fits_the_shelf", champion)

    page.goto(f"{ui.dagster}/assets/sales/model?view=checks&checkDetail=fits_the_shelf")
    expect(page.get_by_text("house_rules:fits_the_shelf")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="status")).to_contain_text("FAIL")
    expect(page.get_by_role("row").filter(has_text="finding")).to_contain_text("and <b>10</b> fit.")

    run = desk.mlflow.get_run(refused.run_id).info
    page.goto(f"{ui.mlflow}/#/experiments/{run.experiment_id}/runs/{run.run_id}{VIEW}")
    expect(page.get_by_text(re.compile(f"sales.csv.*{refused.facts.fingerprint}")).first).to_be_visible()


def test_another_project_feeds_an_experiment_from_its_own_asset_and_shows_a_rollback(desk, page):
    shutil.copy(files("foldwise.examples") / "embedded" / "definitions.py", desk.folder)
    address = f"http://127.0.0.1:{(port := free_port())}"
    serve = ["tool", "dagster", "dev", "-f", "definitions.py", "--host", "127.0.0.1", "--port", port]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def expect_champion(number):
        page.goto(f"{address}/assets/demand/champion")
        expect(page.get_by_role("row", name=re.compile(rf"^version\b.*\b{number}$")).first).to_be_visible()

    with stopping(desk.start(*serve, env=os.environ | {"FOLDWISE_WATCH_SECONDS": "3"}, **quiet)):
        eventually(lambda: fetch(f"{address}/server_info"))
        for number in (1, 2):
            page.goto(f"{address}/asset-groups")
            page.get_by_role("button", name="Materialize all").click()
            eventually(lambda: desk.champion("demand") == number)  # noqa: B023
            expect_champion(number)
        page.goto(f"{address}/assets/demand/raw_table?view=lineage&lineageScope=upstream")
        expect(page.get_by_text("orders", exact=True).first).to_be_visible()

        desk.mlflow.set_registered_model_alias("demand", "champion", "1")
        expect_champion(1)
