"""How a candidate and its table compare with the champion and its table."""
