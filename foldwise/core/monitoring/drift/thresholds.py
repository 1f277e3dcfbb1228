"""How many rows, or how many values of a column, any table may lose."""

# A table that keeps less than these shares of its rows is reported, and is taken for a broken export.
FEWER_ROWS = 0.9
BROKEN_ROWS = 0.5
MOSTLY_BLANK = 0.5
# A column that was 48% blank and is 52% blank has not broken.
SUDDEN_RISE = 0.25
