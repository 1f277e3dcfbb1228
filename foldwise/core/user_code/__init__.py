"""The user's own code: where an import path leads, when it has changed, and who may name it."""
