"""`tp.checkpoint`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorplay.autograd.closures import wrapping
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import mapped, unflatten
from tensorplay.graph.subgraphs import trace_nested
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.table import checked_callable
from tensorplay.registry.views import control_node

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def checkpoint(fn: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`fn`, with a gradient that computes its intermediates again instead of storing them.

    Parameters
    ----------
    fn
        A function of tensors. It may close over others, and cannot assign a variable. Only what it
        returns can be used outside it.

    Returns
    -------
    callable
        It has `fn`'s values and derivatives. The second computation makes the same random draws.

    Examples
    --------
    >>> x = tp.constant(0.0)
    >>> y = tp.checkpoint(lambda h: tp.sin(2 * tp.sin(h)))(x)
    >>> float(tp.gradients(y, x)[0].eval())
    2.0
    """
    checked_callable(fn, "what is checkpointed")

    @wrapping(fn, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        body, structure = trace_nested(lambda: mapped(as_tensor, fn(*args, **kwargs)), [])
        with setting(grad_enabled, True):  # Each node in the body records `no_grad` itself.
            outputs = body.results and control_node(ops.CHECKPOINT, [], [body])
        return unflatten(structure, outputs)

    return checkpointed
