"""From a training set's columns to a design: filling, encoding, scaling, and each fold's totals."""
