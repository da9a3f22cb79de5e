"""Optimisers: each builds the nodes of one update step."""

from tensorplay.optim import schedules
from tensorplay.optim.clipping import clip_by_global_norm
from tensorplay.optim.groups import minimize
from tensorplay.optim.optimizers import SGD, Adam, AdamW, RMSprop
from tensorplay.optim.state import state_updates

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "RMSprop",
    "clip_by_global_norm",
    "minimize",
    "schedules",
    "state_updates",
]
