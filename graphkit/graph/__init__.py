"""The training graph of a stage, and a session that steps it."""
