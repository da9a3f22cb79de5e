"""Whether derivatives pass through the nodes that are being built.

A node keeps the mode that it was built in, whenever its gradient is asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from tensorplay.autograd.switches import Immediate, Switch
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import flatten, mapped
from tensorplay.graph.node import VARIABLE, Node
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])


def is_grad_enabled() -> bool:
    """Whether derivatives pass through a node that is built now.

    Returns
    -------
    bool
        False under `no_grad`.
    """
    return grad_enabled.get()


@overload
def no_grad(function: None = None) -> Switch: ...
@overload
def no_grad(function: Function) -> Function: ...
def no_grad(function: Function | None = None) -> Switch | Function:
    """Make the nodes that are built inside a block constants to every derivative.

    Parameters
    ----------
    function
        What it decorates, when it is written as `@no_grad`.

    Returns
    -------
    Switch or callable
        A context manager, which also decorates; or else the decorated function.

    Examples
    --------
    >>> x = tp.constant(3.0)
    >>> with tp.autograd.no_grad():
    ...     factor = 2 * x
    >>> float(tp.gradients(factor * x, x)[0].eval())
    6.0
    """
    return _bare_or_called(Switch(grad_enabled, False), function)


@overload
def enable_grad(function: None = None) -> Switch: ...
@overload
def enable_grad(function: Function) -> Function: ...
def enable_grad(function: Function | None = None) -> Switch | Function:
    """Undo an enclosing `no_grad` for the nodes that are built inside a block.

    Parameters
    ----------
    function
        What it decorates, when it is written as `@enable_grad`.

    Returns
    -------
    Switch or callable
        A context manager, which also decorates; or else the decorated function.
    """
    return _bare_or_called(Switch(grad_enabled, True), function)


@overload
def inference_mode(mode: bool = True) -> Switch: ...
@overload
def inference_mode(mode: Function) -> Function: ...
def inference_mode(mode: bool | Function = True) -> Switch | Function:
    """`no_grad` under another of PyTorch's names.

    Parameters
    ----------
    mode
        False makes it `enable_grad`. A function is decorated, as in `@inference_mode`.

    Returns
    -------
    Switch or callable
        A context manager, which also decorates; or else the decorated function.
    """
    return no_grad(mode) if callable(mode) else Switch(grad_enabled, not mode)


def set_grad_enabled(mode: bool) -> Immediate:
    """Say whether derivatives pass through the nodes that are built from now on.

    Parameters
    ----------
    mode
        False acts as `no_grad`, and True as `enable_grad`.

    Returns
    -------
    Switch
        Used as a context manager or a decorator, it limits the change to that block or function.
    """
    return Immediate(grad_enabled, bool(mode))


def differentiates(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`builds_nodes` for a function that builds derivatives.

    It differentiates nodes of its own making, so `no_grad` governs only its results.
    """

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        graph, start = current_graph(), len(current_graph())
        with setting(grad_enabled, True):
            result = function(*args, **kwargs)
        graph._forget(_unused(graph._nodes_from(start), flatten(result)[0]))
        return result if is_grad_enabled() else mapped(ops.identity, result)

    return builds_nodes(wrapper)


def _unused(nodes: list[Node], results: list[Tensor]) -> list[Node]:
    """The dead nodes that gradient rules built. Those built by a line of the user's are kept."""
    if not nodes:
        return []
    line = user_source()
    kept = (n for n in nodes if n.gradient_of is None or n.source != line or n.op == VARIABLE)
    used = set(ancestors([*results, *(node.outputs[0] for node in kept)], since=nodes[0].serial))
    return [node for node in nodes if node not in used]


def _bare_or_called(switch: Switch, function: Callable[..., Any] | None) -> Any:
    return switch if function is None else switch(function)
