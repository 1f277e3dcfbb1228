"""Joins logged predictions to their outcomes, and judges whether the model still performs as it did.

`outcome_matching` finds each prediction's outcome, `review` measures one batch, and `performance` judges the
batches together.
"""
