"""Holds one reader for each kind of source. Each fills a RawTable."""
