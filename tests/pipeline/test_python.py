"""`foldwise.run` and `foldwise.load`, and scoring from a home that cannot be written."""

import os
import shutil
import subprocess
from contextlib import chdir

import pandas as pd
import pytest

import foldwise
from tests.pipeline.desk import FOLDWISE, sales


@pytest.mark.slow
def test_a_frame_is_registered_and_scores_as_the_command_does(desk):
    table = sales().set_axis(range(1000, 1400))
    desk.export(table)
    with chdir(desk.folder):
        result = foldwise.run(table, name="sales", target="units", folds=3)
        failed = foldwise.run(table.assign(copy=table.units), name="sales", target="units", folds=3)
        champion = foldwise.load("sales")
    desk("predict", "sales", "sales.csv", "--out", "scores.parquet", "--interval", 0.9)

    assert (result.version, result.registry["champion"]) == (1, True)
    assert (failed.version, failed.verdict, failed.registry["champion"]) == (2, "FAIL", False)
    assert champion.to_dict() == result.to_dict()
    written = pd.read_parquet(desk.folder / "scores.parquet")
    pd.testing.assert_frame_equal(champion.predict(table, 0.9), written.set_axis(table.index))
    unstored = foldwise.evaluate(table, target="units", folds=3)
    pd.testing.assert_frame_equal(result.out_of_fold, unstored.out_of_fold)


def test_bad_input_raises_and_stores_nothing(empty_desk):
    with chdir(empty_desk.folder):
        with pytest.raises(foldwise.InputError, match="units"):
            foldwise.run(sales(), target="unit")
        with pytest.raises(foldwise.InputError, match="no model is named 'sales'"):
            foldwise.load("sales")

    assert not empty_desk.home.path.exists()


@pytest.mark.slow
def test_a_read_only_home_at_another_path_scores_and_refuses_a_change(three_versions, tmp_path):
    # Permissions bind root only once it gives up the capability to override them.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    mounted = shutil.copytree(three_versions.folder, tmp_path / "mounted")

    def command(*words):
        return subprocess.run([*unprivileged, *FOLDWISE, *words], cwd=mounted, capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", mounted], check=True)
    try:
        scored = command("predict", "sales", "sales.csv", "--out", tmp_path / "scores.csv")
        promoted = command("promote", "sales", "1")
    finally:
        subprocess.run(["chmod", "-R", "u+w", mounted], check=True)

    assert (scored.returncode, promoted.returncode) == (0, 2), scored.stderr + promoted.stderr
    assert set(pd.read_csv(tmp_path / "scores.csv").model_version) == {2}
