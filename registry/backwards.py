"""Tracing custom gradients before any derivative asks for them, in order to save or copy them."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import with_bodies
from tensorplay.registry import ops

# For the attribute `backward` of some custom_gradient nodes, its result or why there is none.
Traced: TypeAlias = dict[Callable[[], ops.Backward], ops.Backward | ops.UnsavedGradientError]
# Is told of a node whose gradient raised an error when it was traced.
_Report: TypeAlias = Callable[[Node, ops.UnsavedGradientError], object]

# A function can also call itself through ever new closures.
_DEEPEST_GRADIENT = 6


def traced_gradients(nodes: Iterable[Node], report: _Report = lambda *_: None) -> Traced:
    """The custom gradients of `nodes` and their bodies, and those inside these gradients."""
    traced: Traced = {}
    _trace(nodes, traced, (), report)
    return traced


def owner_of(backward: Callable[[], ops.Backward]) -> object:
    """What is the same for every call of one function, and so shows if its gradient calls it."""
    return getattr(backward, "owner", backward)


def _trace(
    nodes: Iterable[Node], traced: Traced, callers: tuple[object, ...], report: _Report
) -> None:
    for node in with_bodies(nodes):
        if node.op != ops.CUSTOM_GRADIENT or (backward := node.attrs["backward"]) in traced:
            continue
        if owner_of(backward) in callers or len(callers) == _DEEPEST_GRADIENT:
            reason = "it calls itself, and so was saved to first order only"
            traced[backward] = ops.UnsavedGradientError(reason)
            continue
        try:
            found = traced[backward] = backward()
            if any(x.graph.parent for x in found.body.captures):
                raise ArgumentError("it closes over a tensor inside a body")
        except ops.UnsavedGradientError as error:
            traced[backward] = error
        except Exception as error:  # The values are worth having even so.
            reason = f"tracing it raised {type(error).__name__}: {error}"
            traced[backward] = unsaved = ops.UnsavedGradientError(reason)
            report(node, unsaved)
        else:
            _trace(found.body.nodes, traced, (*callers, owner_of(backward)), report)
