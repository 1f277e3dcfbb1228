"""The catalogue of models, their solvers, and the description of a fitted model."""
