"""What has changed since a model was trained: its table, its accuracy, or its live outcomes.

`against_champion` compares a candidate with the champion, and calls `drift` and `challenger`. `live` judges
logged predictions. The searches in `distributions` and `units` also serve the warnings on rows to score.

Throughout, `old` is the champion's Evidence and `new` the candidate's, and `before` and `now` are values from
their tables. Matched rows are in both tables, and new rows in the candidate's alone. A Change is `broken` if
it is the sign of a broken export, and not of a real change. A clause is a part of a message's sentence.
"""
