"""Which columns and rows an experiment uses, their classes, and their folds."""
