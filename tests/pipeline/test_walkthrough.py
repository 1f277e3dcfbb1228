"""The walk from a file to a scheduled model runs as it is written."""

import re
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = Path(__file__).resolve().parents[2] / "docs" / "walkthrough.md"


def test_a_table_becomes_a_scheduled_model_and_a_report(desk):
    for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        if language == "yaml":
            (desk.folder / "experiments" / "house_prices.yaml").write_text(block)
            continue
        for line in block.splitlines():
            ran = desk(*shlex.split(line)[1:])
            assert ran.status == 0, (line, ran.err)

    assert desk("history", "house_prices", "--json").json["champion"] == 1
    assert desk.definitions().resolve_schedule_def("schedule_house_prices").cron_schedule == "0 6 * * 1"
    assert "house_prices" in (desk.folder / "report.html").read_text(encoding="utf-8")
