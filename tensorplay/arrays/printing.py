"""`tp.debug_print`."""

from __future__ import annotations

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.scope import current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

__all__ = ["debug_print"]


@builds_nodes
def debug_print(x: ArrayLike, label: str = "") -> Tensor:
    """x, which is printed each time that a run computes it: in a loop, once in each trip.

    Go on from the result, since a run computes only what its fetches need. A derivative or a
    checkpoint that computes x again does not print it again. Under `vmap` all rows print together.

    Parameters
    ----------
    x
        A tensor or an array.
    label
        Text to print before the value.

    Returns
    -------
    Tensor
        The value of x, with its derivatives.

    Examples
    --------
    >>> total = tp.sum(tp.debug_print(tp.arange(3), "steps")).eval()
    steps: [0 1 2]
    """
    if not isinstance(label, str):
        raise ArgumentTypeError(f"the label must be text, not {label!r}; the tensor comes first")
    scope = current_scope.get()
    # A derivative of a composite op builds its expansion again, or has a copy of its node.
    if scope.is_expansion and (scope.gradient_of or (scope.origin and scope.origin.gradient_of)):
        return ops.identity(x)
    return ops.debug_print(x, label=label)
