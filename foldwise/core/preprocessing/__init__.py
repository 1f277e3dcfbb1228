"""Turns a training set's columns into a design matrix: filling, encoding, scaling and fold totals."""
