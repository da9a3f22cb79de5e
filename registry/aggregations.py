"""The named ways to sum the gradient terms that reach one tensor."""

from collections.abc import Callable
from typing import TypeAlias

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.plugins import current_holder, load_plugins, revertible
from tensorplay.registry.table import LIBRARY, Function, checked_callable

Aggregation: TypeAlias = Callable[[list[Tensor]], Tensor]

_methods: dict[str, Aggregation] = revertible(
    {
        "add_n": lambda terms: ops.add_n(*terms),
        "accumulate_n": lambda terms: ops.accumulate_n(*terms),
    }
)
_holders: dict[str, str] = revertible({})


def register_aggregation(name: str) -> Callable[[Function], Function]:
    """A decorator that lets `tp.gradients(..., aggregation=name)` call `method(terms)`."""
    if not (isinstance(name, str) and name):
        raise ArgumentTypeError("write @tp.registry.register_aggregation('a_name')")

    def register(method: Function) -> Function:
        load_plugins()
        if name in _methods:
            owner = _holders.get(name, LIBRARY)
            raise ArgumentError(
                f"the aggregation name {name!r} is taken by {owner}; choose another"
            )
        _methods[name] = checked_callable(method, "an aggregation")
        _holders[name] = current_holder()
        return method

    return register


def find_aggregation(method: str | Aggregation) -> Aggregation:
    """The function that `method` is, or names."""
    if not isinstance(method, str):
        return checked_callable(method, "an aggregation that is not a name")
    if method not in _methods:
        load_plugins()
    if method not in _methods:
        raise UnknownNameError(
            f"unknown aggregation {method!r}; use one of {', '.join(map(repr, _methods))}, "
            "or a function of a list of tensors"
        )
    return _methods[method]
