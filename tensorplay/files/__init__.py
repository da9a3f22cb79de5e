"""Graph files, which docs/file-format.md specifies, and checkpoints."""
