"""`tp.inspect.explain_gradient`."""

from __future__ import annotations

from tensorplay.autograd.explain import explanation
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.inspect.prose import Prose


def explain_gradient(y: Tensor, x: Tensor) -> str:
    """Say whether `tp.gradients(y, x)` is None, and if so why. It adds no node.

    Parameters
    ----------
    y, x
        One tensor each.

    Returns
    -------
    str
        The reason, with the lines of your code to look at. Where there is a gradient, it lists the
        paths that add nothing to it.

    Examples
    --------
    >>> x = tp.placeholder("float32", (), name="x")
    >>> "round" in tp.inspect.explain_gradient(tp.round(x) ** 2, x)
    True
    """
    for tensor in (y, x):
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"y and x must each be one tensor, not {tensor!r}")
    return Prose(explanation([y], x))
