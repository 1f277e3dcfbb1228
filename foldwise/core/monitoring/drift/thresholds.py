"""How many rows, or how many values of a column, any table may lose."""

FEWER_ROWS = 0.9  # A table that keeps less than this share of its rows is reported.
BROKEN_ROWS = 0.5  # One that keeps less than this share is taken for a broken export.
MOSTLY_BLANK = 0.5
# A column that was 48% blank and is 52% blank has not broken.
SUDDEN_RISE = 0.25
