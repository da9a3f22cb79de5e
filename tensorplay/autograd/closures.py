"""The tensors that a Python function can reach without being given them."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from tensorplay.graph.building import builds_nodes
from tensorplay.graph.graph import Graph
from tensorplay.graph.nesting import flatten
from tensorplay.graph.scope import current_scope
from tensorplay.graph.tensor import Tensor

# The search is breadth first, and gives up after this many objects.
_MOST_OBJECTS = 2000


def reachable_tensors(function: Any) -> dict[str, Tensor]:
    """By the names and attributes that lead to them."""
    found: dict[str, Tensor] = {}
    pending, seen = deque([("", function)]), {id(function)}
    while pending and len(seen) < _MOST_OBJECTS:
        path, holder = pending.popleft()
        for step, item in itertools.islice(_held_by(holder), _MOST_OBJECTS):
            if isinstance(item, Tensor):
                found[f"{path}{step}".lstrip(".")] = item
            elif id(item) not in seen:
                seen.add(id(item))
                pending.append((f"{path}{step}", item))
    return found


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


def graph_for(fn: Any, arguments: Any) -> AbstractContextManager[Any]:
    """The graph to call `fn` in, where neither a `with graph:` nor an argument says."""
    if current_scope.get().graph or any(isinstance(x, Tensor) for x in flatten(arguments)[0]):
        return nullcontext()
    return next((x.graph for x in reachable_tensors((fn, arguments)).values()), nullcontext())


def _held_by(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, FunctionType):
        yield from _named_by(holder)
    elif isinstance(holder, MethodType):
        yield from (("", holder.__func__), (".self", holder.__self__))
    elif isinstance(holder, functools.partial):
        yield from (("", holder.func), ("", holder.args), ("", holder.keywords))
    elif isinstance(holder, list | tuple):
        yield from ((f"[{position}]", item) for position, item in enumerate(holder))
    elif isinstance(holder, dict):
        yield from ((f"[{key!r}]", item) for key, item in holder.items())
    elif not isinstance(holder, type | ModuleType | Graph):
        yield from ((f".{name}", item) for name, item in getattr(holder, "__dict__", {}).items())


def _named_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The name is not bound yet.
            yield f".{name}", cell.cell_contents
    if function.__globals__.get("__name__", "").partition(".")[0] != "tensorplay":
        names = (name for name in code.co_names if name in function.__globals__)
        yield from ((f".{name}", function.__globals__[name]) for name in names)
    yield ".defaults", function.__defaults__
