"""What the assets store things in: the home, the DuckDB warehouse and the MLflow tracker."""
