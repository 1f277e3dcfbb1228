"""Joins logged predictions to their outcomes, and judges whether the model still performs as it did."""
