"""The run folder: its settings, checkpoints and results."""
