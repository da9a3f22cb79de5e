"""The execution plan: steps over buffers, and where those lie in memory."""
