"""Building a body again for many rows at once.

The rows are always the first axis, so a stand-in is batched exactly if it has one more dimension
than the tensor that it stands for.
"""
