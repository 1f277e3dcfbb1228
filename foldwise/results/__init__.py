"""A result as Python users meet it: from the calls, and in their own checks."""
