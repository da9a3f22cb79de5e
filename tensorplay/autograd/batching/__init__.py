"""Building a body again for many rows at once.

A row is one element of the batch, and a tensor's stand-in is what replaces it in the batched graph.
The rows are always the first axis, so a stand-in is batched exactly if it has one more dimension
than the tensor that it replaces.
"""
