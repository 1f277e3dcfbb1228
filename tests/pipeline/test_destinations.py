"""From a database or a store, through training and scoring, to a table or an object."""

import io
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import sqlalchemy as sa

from tests.core.forecasting.series import weekly
from tests.pipeline.desk import files_holding, sales
from tests.postgres import PASSWORD
from tests.stores import SECRET_KEY, breaking_line


@pytest.mark.slow
def test_scores_go_beside_their_source_and_do_not_set_off_the_next_scoring(used_desk):
    desk = used_desk
    keys = {"source": "../shop.sqlite", "read": {"table": "orders"}, "out": "../shop.sqlite"}
    assert "score.table" in desk("run", desk.experiment(folds=3, score=keys)).err
    desk.experiment(folds=3, score=keys | {"table": "scores"}, watch=True)
    with closing(sqlite3.connect(desk.folder / "shop.sqlite")) as shop:
        sales(7, n=50).to_sql("orders", shop, index=False)
        shop.execute("CREATE TABLE scores (mine int)")
        predict = ["predict", "sales", desk.export(sales(7, n=50), "new.csv"), "--out"]

        # Only the experiment's file, which is newer than the champion, knows of this source.
        refused = desk(*predict, "shop.sqlite", "--out-table", "orders", "--replace")
        assert (refused.status, "An input is never replaced" in refused.err) == (2, True)
        assert desk(*predict, "shop.sqlite", "--out-table", "scores").status == 2
        written = desk(*predict, "shop.sqlite", "--out-table", "scores", "--replace", "--json").json
        assert (written["rows"], written["out"], written["table"]) == (50, "shop.sqlite", "scores")

        shop.execute("DELETE FROM scores")
        shop.commit()
        assert desk.materialize("predictions").success
        desk(*predict, "scores.csv")
        expected = pd.read_csv(desk.folder / "scores.csv")
        pd.testing.assert_frame_equal(pd.read_sql("SELECT * FROM scores", shop), expected)

    job = desk.definitions().resolve_job_def("score_sales")
    before = (desk.folder / "shop.sqlite").read_bytes()
    with desk.instance() as instance:
        assert job.execute_in_process(instance=instance, tags={"foldwise/only_if_changed": "true"}).success
    assert (desk.folder / "shop.sqlite").read_bytes() == before


@pytest.mark.server
def test_a_forecast_goes_from_mariadb_to_mariadb_and_a_broken_line_trains_nothing(desk, mariadb):
    address = mariadb.create_database("demand")
    engine = sa.create_engine(address.replace("mysql:", "mysql+pymysql:"), poolclass=sa.NullPool)
    history = weekly(80, "A").assign(note="x" * 3000)
    history.to_sql("history", engine, index=False)
    keys = {"target": "y", "time": "t", "horizon": 3, "exclude": ["note"], "folds": 3}
    keys |= {"score": {"out": address, "table": "outlook"}}

    ran = desk("run", desk.experiment("demand", source=address, **keys))
    assert ran.status == 0, ran.err
    scheduled = pd.read_sql("outlook", engine)
    assert list(scheduled.t) == list(pd.date_range(history.t.max(), periods=4, freq="7D")[1:])
    forecast = ["forecast", "demand", "--interval", 0.9, "--out", address, "--out-table"]
    assert "An input is never replaced" in desk(*forecast, "history", "--replace").err
    by_hand = desk(*forecast, "by_hand")
    pd.testing.assert_frame_equal(pd.read_sql("by_hand", engine), scheduled)

    with breaking_line(mariadb.port, after=1500 * len(history)) as port:
        source = address.replace(str(mariadb.port), str(port))
        broken = desk("run", desk.experiment("demand", source=source, **keys))
    assert (broken.status, "Lost connection" in broken.err) == (2, True)
    assert len(desk.registry.versions("demand")) == 1
    pd.testing.assert_frame_equal(pd.read_sql("outlook", engine), scheduled)
    assert not any(PASSWORD in each.out + each.err for each in (ran, by_hand, broken))
    assert not files_holding(desk.home.path, PASSWORD)


@pytest.mark.server
def test_a_store_is_watched_and_scored_and_no_credential_is_kept(desk, s3, sensor_ticks):
    files = s3.files()
    files.mkdir("shop")
    files.pipe_file("shop/sales/1.csv", sales(1).to_csv(index=False).encode())
    score = {"source": "s3://shop/sales/1.csv", "out": "s3://shop/scores.parquet"}
    file = desk.experiment(source="s3://shop/sales", id="order_id", folds=3, watch=True, score=score)

    ran = desk("run", file)
    assert ran.status == 0, ran.err
    scores = pd.read_parquet(io.BytesIO(files.cat_file("shop/scores.parquet")))
    assert list(scores.order_id) == list(sales(1).order_id)
    assert "version 1" in sensor_ticks(desk, "watch_sales", 2)[-1]
    files.pipe_file("shop/sales/2.csv", sales(2).to_csv(index=False).encode())
    assert sensor_ticks(desk, "watch_sales", 2)[-1] is None

    signed = files.sign("shop/sales/2.csv")
    signature = signed.partition("Signature=")[2][:12]
    commands = [
        desk("run", signed, "--target", "units", "--id", "order_id", "--name", "signed", "--folds", 3),
        desk("predict", "signed", signed, "--out", "s3://shop/signed.csv", "--log"),
        desk("report", "signed", "--out", desk.home.path / "report.html"),
    ]
    assert [command.status for command in commands] == [0, 0, 0]
    for secret in (signature, SECRET_KEY):
        assert not any(secret in command.out + command.err for command in commands)
        assert not files_holding(desk.home.path, secret)
