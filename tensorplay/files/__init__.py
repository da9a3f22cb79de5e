"""Graph files. docs/file-format.md is their specification."""
