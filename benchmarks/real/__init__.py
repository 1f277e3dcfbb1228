"""The checks and their remedies on real tables."""
