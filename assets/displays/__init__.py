"""What Dagster shows of each step: its metadata, its check results and the text of its failure."""
