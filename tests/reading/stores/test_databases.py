"""Reading from and writing to each kind of database, with a second connection as the witness."""

import gc
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.addresses import anchored, source_stamp
from foldwise.reading.destinations import (
    Destination,
    Input,
    inputs_of,
    is_written,
    sql_database,
    write_scores,
)
from foldwise.reading.destinations.database import Scores
from tests.postgres import PASSWORD, running_postgres
from tests.stores import breaking_line

SERVERS = [pytest.param(kind, marks=pytest.mark.server) for kind in ("postgres", "mariadb")]
on_servers = pytest.mark.parametrize("database", SERVERS, indirect=True)
on_mariadb = pytest.mark.parametrize("database", SERVERS[1:], indirect=True)
everywhere = pytest.mark.parametrize("database", ["sqlite", "duckdb", *SERVERS], indirect=True)


@dataclass
class Database:
    kind: str
    address: str
    schema: str
    port: int = 0
    warnings: list = field(default_factory=list)

    def __call__(self, *statements):
        """Run the statements, and return the last one's rows."""
        if self.kind == "duckdb":
            with closing(duckdb.connect(self.address)) as connection:
                return [connection.execute(statement).fetchall() for statement in statements][-1]
        url = self.address.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:")
        engine = sa.create_engine(f"sqlite:///{url}" if self.kind == "sqlite" else url, poolclass=sa.NullPool)
        with engine.begin() as connection:
            results = [connection.execute(sa.text(statement)) for statement in statements]
            return list(map(tuple, results[-1])) if results[-1].returns_rows else []

    def write(self, rows, table="scores", inputs=(), replace=False):
        return write_scores([rows], Destination(self.address, table, replace), inputs, self.warnings.append)

    def through(self, port):
        return Database(self.kind, self.address.replace(f":{self.port}/", f":{port}/"), self.schema, port)


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def database(request, tmp_path):
    kind = request.param
    if kind in ("sqlite", "duckdb"):
        return Database(kind, str(tmp_path / f"shop.{kind}"), "main")
    server = request.getfixturevalue(kind)
    name = f"shop_{uuid.uuid4().hex[:8]}"
    return Database(kind, server.create_database(name), name if kind == "mariadb" else "public", server.port)


def scores(n=3, version=1):
    return pd.DataFrame({"id": range(n), "prediction": np.arange(n) / 7, "model_version": version})


def versions(database):
    return database("SELECT model_version, count(*) FROM scores GROUP BY 1")


def add_customers(database):
    database("CREATE TABLE customers (id int, spend int)", "INSERT INTO customers VALUES (1, 20), (2, 30)")


@everywhere
def test_scores_come_back_as_they_were_written(database, read):
    odd = 'probability_50% :a (b) "c" `d`'
    rows = pd.DataFrame(
        {
            "id": pd.array([2**53 + 1, None], "Int64"),
            "label": ["Zoë's 🙂 \\ %s\t; DROP", None],
            odd: [1 / 3e15, np.nan],
            "week": pd.to_datetime(["2024-03-31 02:30:00.25", None]),
        }
    )
    name = "Scores 100%; :x"

    for _ in range(2):
        assert database.write(rows, name) == 2

    assert not database.warnings
    found = read(database.address, read={"table": name})
    assert found["id"] == [str(2**53 + 1), None]
    assert found["label"][0].split() == rows.label[0].split()
    assert found[odd] == [1 / 3e15, None]
    assert found["week"] == [rows.week[0], None]


@everywhere
def test_a_table_keeps_its_index_and_view_until_its_columns_change(database):
    database.write(scores())
    database("CREATE UNIQUE INDEX by_id ON scores (id)", "CREATE VIEW best AS SELECT * FROM scores")

    database.write(scores(4, version=2))
    with pytest.raises(InputError, match="constraint"):
        database.write(scores(version=3).assign(id=1))

    assert database("SELECT id, model_version FROM best ORDER BY id") == [(row, 2) for row in range(4)]
    assert not database.warnings
    database("DROP VIEW best")
    database.write(scores().assign(id="A"))
    [warning] = database.warnings
    assert "its columns have changed. It has lost any indexes" in warning


@pytest.mark.slow
@pytest.mark.parametrize("database", ["duckdb"], indirect=True)
def test_duckdb_takes_the_same_primary_keys_again_in_several_row_groups(database):
    n_rows = 130_000
    database.write(scores(n_rows))
    database("ALTER TABLE scores ADD PRIMARY KEY (id)", "COMMENT ON COLUMN scores.id IS 'The customer'")

    for version in (2, 3):
        database.write(scores(n_rows, version)[::-1])

    assert versions(database) == [(3, n_rows)]
    assert database("SELECT prediction, model_version FROM scores WHERE id = 14") == [(2, 3)]
    assert database("SELECT column_name FROM duckdb_columns() WHERE comment = 'The customer'") == [("id",)]
    database("CREATE TABLE calls (id bigint REFERENCES scores (id))", "INSERT INTO calls VALUES (14)")
    for rows in (scores(20), scores(20).assign(reason="age")):
        with pytest.raises(InputError, match="Drop the constraint"):
            database.write(rows)
    assert versions(database) == [(3, n_rows)]


@everywhere
def test_only_our_own_table_is_replaced_unasked(database):
    database("CREATE TABLE scores (mine int)", "INSERT INTO scores VALUES (7)")
    destination = Destination(database.address, "scores")
    with pytest.raises(InputError, match=r"'scores' was not written by foldwise.*--replace"):
        database.write(scores(), "SCORES")
    assert (database("SELECT * FROM scores"), is_written(destination)) == ([(7,)], False)

    database.write(scores(), replace=True)
    assert "foldwise had not written it. It has lost any indexes" in database.warnings[0]
    database.write(scores(5, version=2), f"{database.schema}.scores")
    database.write(scores(4, version=3).assign(reason="spend"))
    assert (versions(database), is_written(destination)) == ([(3, 4)], True)

    database("ALTER TABLE scores RENAME TO archive", "CREATE TABLE scores (mine int)")
    for name in ("archive", "scores"):
        with pytest.raises(InputError, match="was not written by foldwise"):
            database.write(scores(), name)
    with pytest.raises(InputError, match="there is no schema 'nowhere'"):
        database.write(scores(), "nowhere.scores")


@everywhere
@pytest.mark.parametrize("key", ["source", "score", "outcomes", "tables"])
def test_no_source_of_an_experiment_is_replaced(database, key):
    add_customers(database)
    # The same database, as a stored experiment has it, and under another of its names.
    alias = database.address.replace(f":{PASSWORD}@127.0.0.1", "@localhost").replace("/shop.", "/./shop.")
    source = {"source": alias, "read": {"table": "Customers"}}
    keys = {
        "source": source,
        "score": {"score": source | {"out": "scores.csv"}},
        "outcomes": {"outcomes": {"source": alias}, "read": source["read"]},
        "tables": {"tables": {"people": source}},
    }
    inputs = inputs_of(Experiment.parse({"name": "shop", "source": "train.csv"} | keys[key]))

    for name in ("customers", f"{database.schema}.CUSTOMERS"):
        with pytest.raises(InputError, match="An input is never replaced"):
            database.write(scores(), name, inputs, replace=True)
    assert database.write(scores(), inputs=inputs) == 3
    assert database("SELECT sum(spend) FROM customers") == [(50,)]


@everywhere
def test_a_source_is_kept_when_it_is_unnamed_behind_a_view_or_behind_a_variable(database, read):
    add_customers(database)
    unnamed = [Input(database.address)]
    for _ in range(2):
        database.write(scores(), inputs=unnamed)
    assert read(database.address)["spend"] == [20, 30]

    database("CREATE VIEW near AS SELECT * FROM customers", "CREATE VIEW far AS SELECT * FROM near")
    for inputs in (unnamed, [Input(database.address, "far")], [Input("${UNSET_ADDRESS}", "customers")]):
        with pytest.raises(InputError, match="An input is never replaced"):
            database.write(scores(), "customers", inputs, replace=True)
    with pytest.raises(InputError, match="'far' is a view"):
        database.write(scores(), "far", replace=True)
    assert read(database.address, read={"table": "far"})["spend"] == [20, 30]


@on_servers
def test_a_table_of_the_same_name_in_another_database_is_no_source(database):
    assert database.write(scores(), "customers", [Input(database.address + "_other", "customers")]) == 3


@everywhere
@pytest.mark.parametrize("more", [{}, {"reason": "spend"}], ids=["same columns", "new columns"])
def test_a_write_that_is_interrupted_leaves_the_old_scores(database, more, monkeypatch):
    database.write(scores())
    whole = Scores.batches

    def interrupted(self):
        yield from whole(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Scores, "batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        database.write(scores(9, version=2).assign(**more))

    assert versions(database) == [(1, 3)]


@on_servers
@pytest.mark.parametrize("more", [{}, {"reason": "spend"}], ids=["same columns", "new columns"])
def test_a_connection_that_breaks_while_writing_leaves_the_old_scores(database, more):
    database.write(scores())
    new = scores(25_000, version=2).assign(**more)

    with (
        breaking_line(database.port, after=450_000) as port,
        pytest.raises(InputError, match=r"the table 'scores' cannot be written \(.*onnection") as raised,
    ):
        database.through(port).write(new)

    assert PASSWORD not in str(raised.value)
    assert versions(database) == [(1, 3)]
    database.write(new)
    assert versions(database) == [(2, 25_000)]
    listing = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{database.schema}'"
    assert database(listing) == [("scores",)]


@on_servers
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_connection_that_breaks_while_reading_gives_no_table(database, read):
    database.write(scores(25_000))
    with (
        breaking_line(database.port, after=300_000) as port,
        pytest.raises(InputError, match=r"the database cannot be read \(.*onnection"),
    ):
        read(database.through(port).address)
    gc.collect()


@on_servers
def test_views_and_indexes_outlast_scorings_that_run_at_once(database):
    database.write(scores())
    database("CREATE UNIQUE INDEX by_id ON scores (id)", "CREATE VIEW best AS SELECT * FROM scores")

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda version: database.write(scores(3000, version)), (2, 3, 4)))

    assert database("SELECT count(DISTINCT model_version), count(*) FROM best") == [(1, 3000)]
    with pytest.raises(InputError, match="by_id"):
        database.write(scores().assign(id=1))
    assert database("SELECT count(*) FROM best") == [(3000,)]


@pytest.fixture
def unknown(database, monkeypatch):
    """The database, taken for a kind that foldwise does not know. MariaDB's tables are then MyISAM's."""
    monkeypatch.setattr(sql_database, "_family", lambda url: "other")
    return database


@on_servers
def test_another_database_is_refilled_only_if_it_can_roll_back(unknown):
    unknown.write(scores())
    unknown("CREATE INDEX by_id ON scores (id)")
    unknown.write(scores(version=2))
    with breaking_line(unknown.port, after=450_000) as port, pytest.raises(InputError):
        unknown.through(port).write(scores(25_000, version=3))

    assert versions(unknown) == [(2, 3)]
    if unknown.kind == "postgres":
        assert not unknown.warnings
        assert unknown("SELECT indexname FROM pg_indexes WHERE schemaname = 'public'") == [("by_id",)]
        assert unknown("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("scores",)]
    else:
        [warning] = unknown.warnings
        assert "cannot be refilled in one transaction" in warning
    unknown.write(scores(version=4).assign(reason="age"))
    assert versions(unknown) == [(4, 3)]


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_scorings_that_run_at_once_without_a_lock_leave_one_set_of_rows(unknown):
    unknown.write(scores())

    def write(version):
        with suppress(InputError):
            unknown.write(scores(20_000, version))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, (2, 3, 4)))

    assert [n_rows for _, n_rows in versions(unknown)] == [20_000]


@on_mariadb
def test_mariadbs_types_are_read_in_the_order_of_the_key(database, read, monkeypatch):
    database(
        "CREATE TABLE flats (id int PRIMARY KEY, rate double, price decimal(9, 3), lift bit(1), sold date, "
        "seen timestamp NULL, wait time, city varchar(9), kind enum('flat', 'house'))",
        "INSERT INTO flats VALUES (2, 1.5e-14, 1.234, 1, '0000-00-00', NULL, '01:00', 'Köln', 'flat'), "
        "(1, NULL, 2.5, 0, '2024-01-31', '2024-01-01 05:00', NULL, 'Oslo', 'house')",
    )
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    address = database.address.replace(PASSWORD, "${SHOP_PASSWORD}").replace("mysql:", "mariadb:")

    flats = read(address)

    assert [flats[name] for name in ("id", "rate", "price")] == [[1, 2], [None, 1.5e-14], [2.5, 1.234]]
    assert [flats[name] for name in ("lift", "wait", "city")] == [[0, 1], [None, 3600], ["Oslo", "Köln"]]
    assert (flats["sold"], flats["seen"][0]) == ([pd.Timestamp("2024-01-31"), None], pd.Timestamp("2024"))
    assert source_stamp(address) is None
    no_database = address.rpartition("/")[0]
    assert read(no_database, read={"table": f"{database.schema}.flats"})["id"] == [1, 2]
    with pytest.raises(InputError, match="names no database"):
        read(no_database)
    with pytest.raises(InputError, match="Did you mean 'flats'"):
        read(address, read={"table": "flat"})
    with pytest.raises(InputError, match="Access denied") as raised:
        read(database.address.replace(PASSWORD, "wr@ng/pa55"))
    assert "pa55" not in str(raised.value)


@on_servers
def test_a_table_that_a_foreign_key_points_to_is_kept(database):
    engine = "ENGINE InnoDB" if database.kind == "mariadb" else ""
    database(
        f"CREATE TABLE scores (id int PRIMARY KEY) {engine}",
        f"CREATE TABLE calls (id int, FOREIGN KEY (id) REFERENCES scores (id)) {engine}",
    )
    with pytest.raises(InputError, match=r"'scores' is left as it is.* a foreign key"):
        database.write(scores(), replace=True)


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_the_address_of_a_database_file_is_its_path(scheme, tmp_path, read):
    folder = tmp_path / "100% new"
    address = anchored(f"{scheme}:///shop", folder)

    write_scores([scores()], Destination(address, "scores"), [])

    assert read(address)["id"] == read(folder / "shop")["id"] == [0, 1, 2]
    assert source_stamp(f"{address}?timeout=5") == source_stamp(str(folder / "shop"))


@pytest.mark.parametrize(
    ("out", "table", "message"),
    [
        ("shop.duckdb", None, "Name the table with --out-table"),
        ("scores.csv", "scores", "it is not a database"),
        ("notes.db", "scores", "it is not a database"),
        ("data/shop.sqlite", "scores", "would be read as part of the input"),
    ],
)
def test_a_destination_that_does_not_fit_is_refused(out, table, message, save, tmp_path):
    save("some notes", "notes.db")
    source = save("a,b\n1,2\n", "data/part.csv").parent
    with pytest.raises(InputError, match=message):
        write_scores([scores()], Destination(str(tmp_path / out), table), [Input(str(source))])


@pytest.mark.parametrize(
    ("scheme", "module", "message"),
    [
        ("mysql+mysqldb", "MySQLdb", "needs a driver.* install .*mysqlclient$"),
        ("mysql+pymysql", "pymysql", "needs a driver.* install .*pymysql$"),
        ("mssql+pymssql", "pymssql", "needs a driver.* install .*pymssql$"),
        ("snowflake", "snowflake", "needs a driver.* install .*snowflake-sqlalchemy$"),
        ("mysql+aiomysql", "aiomysql", "Start the address with mysql://"),
        ("mysq1", "mysq1", "Check its spelling"),
    ],
)
def test_a_missing_driver_gets_its_command(scheme, module, message, read, monkeypatch):
    if scheme == "snowflake" and find_spec(module):
        pytest.skip("the dialect is installed")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=message) as raised:
        read(f"{scheme}://me:s3cret@127.0.0.1/shop")
    assert "s3cret" not in str(raised.value)
