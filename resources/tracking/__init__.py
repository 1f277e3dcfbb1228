"""MLflow: its store, the runs and registered versions, and the promotion of a champion."""
