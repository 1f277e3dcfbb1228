"""A model in use: the prediction log, its outcomes, and alerts."""
