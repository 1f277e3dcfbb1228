"""The Celery application: `celery -A foldwise.pipelines.worker worker`."""

from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from foldwise.pipelines.executors import celery_settings

app = make_app({"config_source": celery_settings()})
create_task(app)
