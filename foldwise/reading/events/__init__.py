"""Builds rows, labels and features from tables of events. docs/events.md defines them."""
