"""Helpers in the places where PyTorch's users look for them."""

from tensorplay.utils import checkpoint, data, gradient

__all__ = ["checkpoint", "data", "gradient"]
