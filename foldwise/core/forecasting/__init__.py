"""Turns a table of series into rows that an ordinary model can learn to forecast from."""
