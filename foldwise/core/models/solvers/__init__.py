"""Numerical methods of our own, for where the libraries are slower or lose digits."""
