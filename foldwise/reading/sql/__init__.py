"""The experiment's `query`, in training and in scoring."""
