"""From the user's graph to a program: pruning, inlining, liveness, and shape inference."""
