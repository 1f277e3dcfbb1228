"""Finds labels and features that come inverted.

In `matched_rows`, each row's old and new values show it. In `new_rows`, only the champion's errors can.
`matched_row_parts` and `new_row_parts` look for the same in one run of rows or times, or in one level.
"""
