"""How a candidate's accuracy compares with the champion's, for the `challenger` check.

`rows` compares models of plain rows, `forecasts` compares forecasters, and `migration` segmentations.
"""
