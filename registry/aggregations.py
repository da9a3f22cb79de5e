"""The named ways to sum the gradient terms that reach one tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops, reserved
from tensorplay.registry.plugins import (
    LIBRARY,
    Registration,
    load_plugins,
    registration,
    revertible,
)
from tensorplay.registry.table import Function, checked_callable

Aggregation: TypeAlias = Callable[[list[Tensor]], Tensor]

BUILT_IN: dict[str, Aggregation] = {
    "add_n": lambda terms: ops.add_n(*terms),
    "accumulate_n": lambda terms: ops.accumulate_n(*terms),
}
_registered: dict[str, Registration[Aggregation]] = revertible({})


def register_aggregation(name: str) -> Callable[[Function], Function]:
    """A decorator that names a way to sum the gradient terms that reach one tensor.

    The function is called as `method(terms)` with a list of tensors, and returns their sum.
    Registering again from the same module replaces it.

    Parameters
    ----------
    name
        What `tp.gradients(..., aggregation=name)` then selects it by.

    Returns
    -------
    callable
        The decorator, which returns the function unchanged.
    """
    if not (isinstance(name, str) and name):
        raise ArgumentTypeError("write @tp.registry.register_aggregation('a_name')")

    def register(method: Function) -> Function:
        load_plugins()
        old = _registered.get(name)
        if name in reserved.AGGREGATIONS or (old and not old.may_be_replaced()):
            owner = old.holder if old else LIBRARY
            raise ArgumentError(
                f"the aggregation name {name!r} is taken by {owner}; choose another"
            )
        _registered[name] = registration(checked_callable(method, "an aggregation"))
        return method

    return register


def find_aggregation(method: str | Aggregation) -> Aggregation:
    """The function that `method` is, or names. A user's wins over one that the library adds."""
    if not isinstance(method, str):
        return checked_callable(method, "an aggregation that is not a name")
    if method not in reserved.AGGREGATIONS:
        load_plugins()
    if method in _registered:
        return _registered[method].value
    if method not in BUILT_IN:
        names = ", ".join(map(repr, dict.fromkeys([*BUILT_IN, *_registered])))
        raise UnknownNameError(
            f"unknown aggregation {method!r}; use one of {names}, "
            "or a function of a list of tensors"
        )
    return BUILT_IN[method]
