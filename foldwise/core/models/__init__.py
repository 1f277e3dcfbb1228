"""The catalogue of models, their solvers, and the fitted model with its explanations and exports."""
