"""Tells a column that comes in another unit from one that has really moved.

Each search suits what there is to go by:

- `matched_rows`: the same rows in both tables, so each has an old and a new value.
- `jumps`: a large factor, as from euros to cents, in any rows. `changes` runs these two searches.
- `new_rows_converted`: a small factor, as from kilograms to pounds, that rounding or the champion confirms.
- `new_rows_rescaled`: any other scale that would explain the champion's errors. It only warns.
- `rows_to_score`: rows without a target, so only their shape and other columns can bear a jump out.
- `forecast_breaks`: a stretch of periods in which a series lies far from its other values.
- `forecast_level_shift`: a lasting step of all series' targets at once. `forecasts` runs these two searches.

They share `conversions`, `column_names`, `factors` and `samples`.
"""
