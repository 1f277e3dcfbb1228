"""From a RawTable's cells to numbers, dates, levels and blanks."""
