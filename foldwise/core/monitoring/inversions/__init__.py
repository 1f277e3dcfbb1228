"""Finds labels and features that come inverted."""
