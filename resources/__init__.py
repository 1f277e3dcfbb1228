"""What the assets store and where: the home, the DuckDB warehouse, the MLflow tracker and registry."""

import os

# MLflow and Dagster read these as they are imported, and the processes that they start inherit them.
# None of them changes what a library does for its caller. Settings that would are in `mlflow_settings`.
for variable in ("DAGSTER_DISABLE_TELEMETRY", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_DISABLE_AGENT_HINT"):
    os.environ.setdefault(variable, "true")
