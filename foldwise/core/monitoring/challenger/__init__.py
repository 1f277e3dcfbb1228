"""How a candidate's accuracy compares with the champion's, for the `challenger` check."""
