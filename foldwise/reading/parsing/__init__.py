"""Turns a RawTable's cells into numbers, dates, levels and blanks."""
