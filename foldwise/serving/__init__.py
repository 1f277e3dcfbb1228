"""A model as a scikit-learn pipeline and as an MLflow model. Both run the code that `predict` runs."""
