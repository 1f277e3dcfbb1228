"""Tells a column that comes in another unit from one that has really moved."""
