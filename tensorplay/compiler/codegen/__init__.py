"""From a formula to kernel IR.

A schedule is the loop structure that is chosen for a kernel: tasks, loop order, tiling and vectors.
"""
