"""Reads a source into a typed table, and writes scores to their destination."""
