"""Spares the test process the work that Dagster repeats for every event, a third of a small run's time.

Dagster makes a new SQLAlchemy engine for each statement, and so compiles the statement again. It also imports
all of its migrations whenever it opens a database. Neither cache holds a connection or any data. The
`foldwise` program, where a test starts it, runs without them.
"""

from contextlib import contextmanager

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage


@contextmanager
def dagster_caches():
    engines = {}
    migrations = {}
    read_migrations = ScriptDirectory.from_config

    def engine_for(address, **options):
        if address not in engines:
            engines[address] = sqlalchemy.create_engine(address, **options)
        return engines[address]

    def migrations_for(config):
        folder = config.get_main_option("script_location")
        if folder not in migrations:
            migrations[folder] = read_migrations(config)
        return migrations[folder]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite_event_log, "create_engine", engine_for)
        patch.setattr(sqlite_run_storage, "create_engine", engine_for)
        patch.setattr(ScriptDirectory, "from_config", migrations_for)
        yield
