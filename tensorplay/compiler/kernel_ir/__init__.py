"""The kernel IR: typed registers in structured loops, which every back end can render."""
