"""Forecasts on real series: error and coverage beside other tools, and the time for a large panel."""
