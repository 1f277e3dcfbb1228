"""A user's own scikit-learn estimator as a model: its settings, how it is made, and how it is fitted."""
