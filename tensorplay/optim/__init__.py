"""Optimisers: each builds the nodes of one update step."""

from tensorplay.optim.optimizers import SGD, Adam

__all__ = ["SGD", "Adam"]
