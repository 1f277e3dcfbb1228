"""Finds MLflow's store, and creates the default one safely.

Only this file goes past MLflow's public interface, which cannot try a server just once, close a store, or
change the address of a run's files. tests/pipeline/test_store.py fails when MLflow's tables change.
"""

import atexit
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from foldwise.core.errors import InputError, file_error_text
from foldwise.core.redaction import public_address, redacted
from foldwise.reading.atomic import replacing
from foldwise.resources import mlflow_settings
from foldwise.resources.home import Home

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_PORT = 5000
TIMEOUT_SECONDS = 15
# Where MLflow records the absolute address of a run's files.
ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class MlflowStore:
    """The store that MLFLOW_TRACKING_URI names, or else the SQLite file in the home."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._database = home.path / "mlflow.db"
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(self._database)
        if self.is_server and urlsplit(self.uri).password:
            address = urlsplit(self.uri)
            # MLflow quotes the address in its errors, which Dagster stores.
            os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(address.username or "")
            os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(address.password or "")
            self.uri = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def exists(self) -> bool:
        """Return whether there is a store to read. One outside the home is assumed to exist."""
        return not self._is_in_home or self._database.exists()

    @property
    def artifact_root(self) -> str:
        return (self.home.path / "artifacts").as_uri()

    @property
    def address(self) -> str:
        """Return the address at which a browser finds the MLflow UI."""
        if self.is_server:
            address = urlsplit(self.uri)
            # Dagster stores links to it, and a user name on its own may be a token.
            return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
        return f"http://127.0.0.1:{self.port_file.read_text() if self.port_file.exists() else DEFAULT_PORT}"

    @property
    def port_file(self) -> Path:
        """Return the file that holds the port on which `foldwise ui` last served MLflow."""
        return self.home.path / "ui" / "mlflow_port"

    @cached_property
    def client(self) -> "MlflowClient":
        """Return a client that has had an answer from the store, or raise InputError."""
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with mlflow_settings.applied_temporarily():
                self._try_once()
                with self._opening() as uri:
                    client = MlflowClient(uri, uri)
                client.search_registered_models(max_results=1)
        except InputError:
            raise
        # An address that cannot be parsed gives a ValueError, with a piece of it in the message.
        except (MlflowException, SQLAlchemyError, sqlite3.Error, ValueError) as error:
            raise InputError(
                f"MLflow at {redacted(public_address(self.uri))}: {self._why_unusable(error)}"
            ) from None
        return client

    @contextmanager
    def _opening(self) -> Iterator[str]:
        """Yield the URI to open. In a writable home, prepare the store and lock other processes out."""
        if not self.home.is_writable:
            yield self._private_copy() if self._is_in_home and self._database.exists() else self.uri
            return
        with self.home.lock("mlflow"):
            if self._is_in_home and self._database.exists():
                self._follow_a_move(self._database)
            elif self._is_in_home:
                self._create()
            yield self.uri

    def _private_copy(self) -> str:
        """Return the URI of a temporary copy of the home's database.

        A read-only home is often mounted at another path, and the stored paths can be corrected only in a
        copy.
        """
        folder = tempfile.mkdtemp(prefix="foldwise-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        copy = Path(folder, self._database.name)
        with (
            closing(sqlite3.connect(f"{self._database.as_uri()}?mode=ro", uri=True, timeout=60)) as original,
            closing(sqlite3.connect(copy)) as target,
        ):
            original.backup(target)
        self._follow_a_move(copy)
        copy.chmod(0o400)  # Otherwise a change to the copy would be silently lost.
        return _sqlite_uri(copy)

    def _try_once(self) -> None:
        """Try a server once. MLflow's client would try one that is down for a minute or two."""
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request
        from sqlalchemy import NullPool, create_engine

        if self.is_server:
            server = get_default_host_creds(self.uri)
            http_request(
                server, "/health", "GET", max_retries=0, timeout=TIMEOUT_SECONDS, raise_on_status=False
            )
        elif self.uri.startswith("postgresql"):
            options = {"connect_timeout": TIMEOUT_SECONDS}
            create_engine(self.uri, poolclass=NullPool, connect_args=options).connect().close()

    def _why_unusable(self, error: Exception) -> str:
        """Return why the store cannot be used and what to do about it, without any password."""
        from mlflow.exceptions import MlflowException

        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        # Redact before truncating, since half an address no longer shows which part is the password.
        message = redacted(str(cause).strip(), "" if self.is_server and "@" not in self.uri else self.uri)
        if isinstance(cause, MlflowException):  # A refusal of MLflow's own, which names its remedy.
            return f"{message:.600}".replace("mlflow db ", "foldwise tool mlflow db ")
        trouble = self._is_in_home and file_error_text(error)
        if trouble:
            return f"it cannot be used ({trouble}). Check the free space and the permissions."
        remedy = (
            "Restore the home from a backup."
            if self._is_in_home
            else "Start it, or correct or unset MLFLOW_TRACKING_URI."
        )
        return f"it cannot be reached ({message:.300}). {remedy}"

    @property
    def _is_in_home(self) -> bool:
        return self.uri.startswith("sqlite:///") and (
            self.uri == _sqlite_uri(self._database)
            or Path(self.uri.removeprefix("sqlite:///")).resolve() == self._database
        )

    def _create(self) -> None:
        """Create the database under another name, and then move it into place.

        MLflow creates a store by many migrations, and cannot resume one that was cut short.
        """
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with replacing(self._database) as draft:
            SqlAlchemyStore(_sqlite_uri(draft), self.artifact_root).engine.dispose()

    def _follow_a_move(self, file: Path) -> None:
        """Point MLflow at this home's files, if the home was moved, copied or restored elsewhere."""
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
            old = database.execute(query).fetchone()[0].removesuffix("/0")
            if old == self.artifact_root:
                return
            for table, column in ADDRESS_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{old}/", "new": f"{self.artifact_root}/"},
                )


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(path.as_posix(), safe='/: ')}"
