"""Where steps run: in the run's own process, or on Celery workers when FOLDWISE_BROKER is set."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, ClassVar

import dagster as dg
from filelock import BaseFileLock

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.redaction import public_address, redacted
from foldwise.reading.extras import how_to_install
from foldwise.resources.home import Home
from foldwise.resources.runs import close_dead_runs, run_leases

DEFAULT_RETRY_SECONDS = 3600


def broker() -> str | None:
    """Return the address of the Celery broker, or None if steps run in the run's own process."""
    return os.environ.get("FOLDWISE_BROKER") or None


def celery_settings() -> dict[str, Any]:
    """Return the Celery settings, which the processes that send steps share with the workers."""
    retry_after = int(os.environ.get("FOLDWISE_RETRY_SECONDS", DEFAULT_RETRY_SECONDS))
    return {
        "broker_url": broker(),
        "result_backend": broker(),
        # A step stays in the queue until it is done, so that another worker takes over from one that died.
        # Steps write atomically and register once, so running one twice is harmless.
        "task_acks_late": True,
        "broker_transport_options": {"visibility_timeout": retry_after, "max_retries": 3},
        "worker_prefetch_multiplier": 1,
        "task_default_queue": "dagster",
    }


def executor(home: Home, experiments: list[Experiment]) -> dg.ExecutorDefinition:
    """Return the executor, which holds each run's lease and uses Celery if a broker is set."""

    # It takes no configuration, since Dagster would store the broker's password with every run.
    @dg.executor(name="celery" if broker() else "in_process")
    def create(context: dg.InitExecutorContext) -> dg.Executor:
        return _Leased(_runner(), home, experiments)

    return create


def _runner() -> dg.Executor:
    from dagster._core.execution.retries import RetryMode
    from dagster._core.executor.in_process import InProcessExecutor

    if not broker():
        # A process for each step, Dagster's default, would import the whole stack for each fold.
        return InProcessExecutor(retries=RetryMode.ENABLED)
    require_broker()
    from dagster_celery.executor import CeleryExecutor

    return CeleryExecutor(RetryMode.ENABLED, broker(), broker(), config_source=celery_settings())


def require_broker() -> None:
    """Raise an InputError unless Celery is installed and the broker can be reached."""
    if not find_spec("dagster_celery"):
        raise InputError(f"FOLDWISE_BROKER is set, but Celery is not installed. {how_to_install('cluster')}")
    from kombu import Connection
    from kombu.exceptions import OperationalError

    address = broker() or ""
    try:
        with Connection(address, transport_options={"socket_timeout": 15}) as connection:
            connection.ensure_connection(max_retries=0)
    # An address that cannot be parsed gives one of the last three, with a piece of it in the message.
    except (OperationalError, KeyError, TypeError, ValueError) as error:
        cause = redacted(str(error), address)
        raise InputError(
            f"The broker at {redacted(public_address(address))} cannot be reached ({cause}). "
            "Start it, or correct or unset FOLDWISE_BROKER."
        ) from None


class _Leased(dg.Executor):
    """An executor that takes the run's lease, closes the runs that have lost theirs, and then delegates."""

    # Leases are kept until the process ends, since Dagster records a run's outcome after execution returns.
    _held: ClassVar[list[BaseFileLock]] = []

    def __init__(self, inner: dg.Executor, home: Home, experiments: list[Experiment]) -> None:
        self._inner = inner
        self._home = home
        self._experiments = experiments

    @property
    def retries(self) -> Any:
        return self._inner.retries

    def __getattr__(self, name: str) -> Any:
        # Celery's loop asks the run's executor, which is this one, for its settings.
        return getattr(self._inner, name)

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        self._held.append(run_leases(self._home).take(plan_context.run_id))
        close_dead_runs(plan_context.instance, self._home, self._experiments)
        yield from self._inner.execute(plan_context, execution_plan)
