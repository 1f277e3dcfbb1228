"""The Celery application: `foldwise tool celery -A foldwise.pipelines.worker worker`."""

from importlib import import_module

from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from foldwise.pipelines.executors import celery_settings
from foldwise.resources import mlflow_settings

mlflow_settings.apply_to_this_process()

# Dagster keeps a job's definition for the life of a process, which would go on training an experiment as
# it was before an edit. So each step gets a new process, forked from one that has the stack imported.
for module in ("foldwise.pipelines.definitions", "mlflow.store.tracking.sqlalchemy_store", "skops.io"):
    import_module(module)

app = make_app({"config_source": celery_settings() | {"worker_max_tasks_per_child": 1}})
create_task(app)
