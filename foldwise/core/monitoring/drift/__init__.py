"""How a candidate's table differs from the champion's, for the `drift` check.

`rows.table_drift` gathers the findings for a model of plain rows, and `forecasts.forecast_drift` those for a
forecaster.
"""
