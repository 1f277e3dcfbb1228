"""How patient and how quiet MLflow is when it works for foldwise.

MLflow takes these from the environment, which a whole process shares. So they are set for good only in a
process that is foldwise's own. In any other they last for one call, or are left to its owner.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

SETTINGS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own retries would wait for minutes on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
LOGGING_LEVEL = "MLFLOW_LOGGING_LEVEL"
# It logs the whole trace of each database error, and then raises that error all the same.
DATABASE_LOGGER = "mlflow.store.db.utils"


def apply_to_this_process() -> None:
    """Set them for the rest of this process, and for those that it starts. The user's own values stay."""
    for variable, value in (SETTINGS | {LOGGING_LEVEL: "ERROR"}).items():
        os.environ.setdefault(variable, value)
    logging.getLogger(DATABASE_LOGGER).setLevel(logging.CRITICAL)


@contextmanager
def applied_meanwhile() -> Iterator[None]:
    """Set them for the length of a block, and then put back what was there."""
    # Importing MLflow sets its logger's level, which must come before that level is saved.
    import mlflow

    levels = {DATABASE_LOGGER: logging.CRITICAL}
    if LOGGING_LEVEL not in os.environ:
        levels[mlflow.__name__] = logging.ERROR
    old_levels = {name: logging.getLogger(name).level for name in levels}
    added = {variable: value for variable, value in SETTINGS.items() if variable not in os.environ}
    os.environ.update(added)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for variable in added:
            os.environ.pop(variable, None)
        for name, level in old_levels.items():
            logging.getLogger(name).setLevel(level)
