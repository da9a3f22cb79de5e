"""`tp.inspect.explain_gradient`."""

from tensorplay.autograd.explain import explanation
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.inspect.prose import Prose


def explain_gradient(y: Tensor, x: Tensor) -> str:
    """Whether `tp.gradients(y, x)` is None, and if so why, with the lines to look at.

    It adds no node. Where there is a gradient, it lists the paths that add nothing to it.
    """
    for tensor in (y, x):
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"y and x must each be one tensor, not {tensor!r}")
    return Prose(explanation([y], x))
