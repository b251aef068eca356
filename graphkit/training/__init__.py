"""Running a training graph: the run folder, resuming, the loop, checkpoints and the report."""
