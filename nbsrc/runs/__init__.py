"""Training runs: presets, folders, checkpoints and resuming."""
