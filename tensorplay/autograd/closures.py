"""Finding the graph of a Python function from the tensors that it closes over."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, TypeVar

from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.reach import reach_of
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.nesting import flatten, is_record
from tensorplay.graph.scope import current_scope
from tensorplay.graph.tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def wrapping(
    fn: Callable[..., Any], name: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`builds_nodes` and `functools.wraps` for the transformation `name` of `fn`.

    Outside any graph, and given no tensor, it builds in the graph of one that `fn` closes over.
    """

    def decorate(transformed: Callable[..., Any]) -> Callable[..., Any]:
        transformed.__name__ = f"{name}({getattr(fn, '__name__', 'fn')})"
        build = builds_nodes(transformed)

        @functools.wraps(fn, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with graph_for(fn, (args, kwargs)):
                return build(*args, **kwargs)

        return wrapper

    return decorate


def builds_around(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`builds_nodes` for a function that takes a user's function, and differentiates that.

    Outside any graph, and given no tensor, it builds in the graph of one that its arguments close
    over. As with `differentiates`, `no_grad` governs only its results.
    """
    build = differentiates(function)

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with graph_for(None, (args, kwargs)):
            return build(*args, **kwargs)

    return wrapper


def graph_for(fn: object, arguments: object) -> AbstractContextManager[Any]:
    """The graph to call `fn` in, where neither a `with graph:` nor an argument says."""
    leaves, _ = flatten(arguments, is_record)
    if current_scope.get().graph or any(isinstance(x, Tensor) for x in leaves):
        return nullcontext()
    return next((x.graph for x in reach_of(fn, arguments).tensors), nullcontext())
