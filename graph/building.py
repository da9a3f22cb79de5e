"""What every function that builds nodes has in common."""

import functools
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from tensorplay.graph.errors import NestingError, TensorPlayError, locate
from tensorplay.graph.graph import Graph, default_graph
from tensorplay.graph.keywords import add_our_spelling
from tensorplay.graph.nesting import MAX_DEPTH, Wrapper, attributes_of, flatten, is_record
from tensorplay.graph.scope import current_scope
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., object])

_TOO_DEEP = f"lists nest deeper than the limit of {MAX_DEPTH}, or a function calls itself endlessly"
# How deep dataclasses are searched for a tensor. One that is only passed along may hold itself.
_RECORD_DEPTH = 4


def builds_nodes(function: Function) -> Function:
    """Make `function` build in its arguments' graph, and either finish or leave no node behind.

    Its errors gain its name, its arguments' shapes and types, and the user's line. If NumPy has a
    function of its name, arguments that do not fit it are read as NumPy would read them.
    """

    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        if not args and "self" in kwargs and wrapper in vars(Tensor).values():
            args = (kwargs.pop("self"),)  # It is also a method, as in `Tensor.sum(self=x)`.
        scope = current_scope.get()
        graph = scope.graph or _graph_of((*args, *kwargs.values()))
        with graph._lock:
            length = len(graph)
            token = None if scope.graph else current_scope.set(scope._replace(graph=graph))
            try:
                try:
                    return function(*args, **kwargs)
                except TypeError as error:
                    if not is_misfit(error):
                        raise
                    call = Tensor._functions.from_numpy_form(wrapper, (args, kwargs))
                    if call is None:
                        rename_callee(error, _public_name(function))
                        raise
                return function(*call[0], **call[1])
            except BaseException as error:
                graph._truncate(length)
                if isinstance(error, TypeError):
                    add_our_spelling(error, function, kwargs)
                if isinstance(error, TensorPlayError):
                    locate(error, _describe_call(function.__name__, args), user_source())
                elif isinstance(error, RecursionError):
                    subject = _describe_call(function.__name__, args)
                    raise locate(NestingError(_TOO_DEEP), subject, user_source()) from error
                raise
            finally:
                if token is not None:
                    current_scope.reset(token)

    return cast(Function, wrapper)


def is_misfit(error: TypeError) -> bool:
    """Whether a call that was just caught failed on its arguments, before its function started."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def rename_callee(error: TypeError, name: str) -> None:
    """Make Python's message about a call speak of `name`, not of where the function is defined."""
    error.args = (re.sub(r"^\S+(?=\(\))", lambda _: name, str(error)),)


def _public_name(function: Callable[..., object]) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return f"{type(function.__self__).__name__}.{name}" if inspect.ismethod(function) else name


def current_graph() -> Graph:
    """The graph, or the body, that a new node would go to."""
    return current_scope.get().graph or default_graph()


def _graph_of(arguments: Iterable[Any]) -> Graph:
    tensor = next(_tensors_in(arguments), None)
    return default_graph() if tensor is None else tensor.graph


def _tensors_in(arguments: Iterable[Any], depth: int = 0) -> Iterator[Tensor]:
    if depth > MAX_DEPTH:
        raise NestingError(_TOO_DEEP)
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors_in(argument, depth + 1)
        elif isinstance(argument, dict):
            yield from _tensors_in(argument.values(), depth + 1)
        elif isinstance(argument, Wrapper):
            yield from _tensors_in(flatten(argument)[0], depth + 1)
        elif isinstance(argument, slice):
            yield from _tensors_in((argument.start, argument.stop), depth + 1)
        elif depth < _RECORD_DEPTH and is_record(argument):
            yield from _tensors_in(attributes_of(argument).values(), depth + 1)


def _describe_call(name: str, arguments: Iterable[Any]) -> str:
    return f"{name.strip('_')}({', '.join(map(_describe, arguments))})"


def _describe(argument: Any, depth: int = 0) -> str:
    if isinstance(argument, list | tuple):
        items = [_describe(item, depth + 1) for item in argument[: 6 if depth < 3 else 0]]
        return f"[{', '.join(items + ['...'] * (len(argument) > len(items)))}]"
    if isinstance(argument, dict | set) and any(isinstance(key, Tensor) for key in argument):
        return "{...}"  # `reprlib` sorts keys, and comparing tensors would build nodes.
    if hasattr(argument, "dtype") and hasattr(argument, "shape"):
        return f"{argument.dtype}{argument.shape}"
    return str(getattr(argument, "__name__", None) or reprlib.repr(argument))[:40]
