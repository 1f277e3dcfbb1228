"""The timeouts, retries and logging levels that MLflow uses when it works for foldwise.

MLflow reads them from the environment, which a whole process shares. So they are set permanently only in a
process that is foldwise's own. In any other they last for one call, or are left to the process's owner.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SETTINGS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own retries would wait for minutes on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
LOGGING_LEVEL = "MLFLOW_LOGGING_LEVEL"
# This logger prints the whole trace of each database error, which MLflow then raises anyway.
DATABASE_LOGGER = "mlflow.store.db.utils"


def apply_to_this_process() -> None:
    """Apply the settings to this process and those that it starts. The user's own values are kept."""
    for variable, value in (SETTINGS | {LOGGING_LEVEL: "ERROR"}).items():
        os.environ.setdefault(variable, value)
    logging.getLogger(DATABASE_LOGGER).setLevel(logging.CRITICAL)


@contextmanager
def applied_temporarily() -> Iterator[None]:
    """Apply the settings for the length of a block, and then restore the previous ones."""
    # Importing MLflow sets its logger's level, which must come before that level is saved.
    import mlflow

    levels = {DATABASE_LOGGER: logging.CRITICAL}
    if LOGGING_LEVEL not in os.environ:
        levels[mlflow.__name__] = logging.ERROR
    # Only what this block changes is put back, so that blocks in several threads may end in any order.
    with ExitStack() as undo:
        for variable, value in SETTINGS.items():
            if variable not in os.environ:
                os.environ[variable] = value
                undo.callback(os.environ.pop, variable, None)
        for name, level in levels.items():
            logger = logging.getLogger(name)
            if logger.level < level:
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(level)
        yield
