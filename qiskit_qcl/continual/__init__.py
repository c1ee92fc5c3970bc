"""Learning task after task: Fisher information, strategies and metrics."""
