"""From the user's graph to a program: pruning, inlining, shapes and symbolic sizes."""
