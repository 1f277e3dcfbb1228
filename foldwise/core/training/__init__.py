"""Planning an experiment, tuning its settings, and fitting its folds."""
