"""Looking at graphs and their gradients."""

from tensorplay.inspect.gradients import explain_gradient

__all__ = ["explain_gradient"]
