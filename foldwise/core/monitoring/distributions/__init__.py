"""How the distribution of a column differs between two samples, and whether chance explains it."""
