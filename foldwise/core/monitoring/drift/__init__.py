"""How a candidate's table differs from the champion's, for the `drift` check."""
