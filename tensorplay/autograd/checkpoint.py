"""`tp.checkpoint`."""

from collections.abc import Callable
from typing import Any

from tensorplay.autograd.closures import wrapping
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import mapped, unflatten
from tensorplay.graph.subgraphs import trace_nested
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.table import checked_callable
from tensorplay.registry.views import control_node


def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, but its gradient computes its intermediates again instead of storing them.

    The second computation makes the same random draws. `fn` may close over tensors, and cannot
    assign a variable.
    """
    checked_callable(fn, "what is checkpointed")

    @wrapping(fn, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        body, structure = trace_nested(lambda: mapped(as_tensor, fn(*args, **kwargs)), [])
        with setting(grad_enabled, True):  # Each node in the body records `no_grad` itself.
            outputs = body.results and control_node(ops.CHECKPOINT, [], [body])
        return unflatten(structure, outputs)

    return checkpointed
