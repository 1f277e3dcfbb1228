"""The statistics. Nothing here prints, reads the environment or imports Dagster, DuckDB or MLflow."""
