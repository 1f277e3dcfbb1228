"""What is measured about a fitted model, for the checks and the reports to read."""
