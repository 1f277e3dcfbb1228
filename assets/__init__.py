"""The Dagster assets: one file per step, wiring only."""
