"""The loop IR: what a kernel computes at each point of its space, with no loop order chosen."""
