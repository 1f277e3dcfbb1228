"""The Result that the Python calls return, and that the user's own checks receive."""
