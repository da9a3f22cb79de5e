"""Running a function of tensors on arrays: it is traced in a graph of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import FLOAT64, Array, as_array, is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import Graph, ScratchGraph
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.node import VARIABLE
from tensorplay.graph.scope import Scope, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry.request import outside_rules
from tensorplay.session import Session


@contextmanager
def scratch() -> Iterator[Graph]:
    """Build in a new graph, which may use any tensor, under none of the caller's settings."""
    graph = ScratchGraph()
    with setting(current_scope, Scope(graph)), setting(grad_enabled, True), outside_rules():
        yield graph


def as_floating(value: Any) -> Array:
    """A point to differentiate at. Integers are taken as float64."""
    array = as_array(value)
    return array if is_inexact(array.dtype) else array.astype(FLOAT64)


def is_numbers(value: Any) -> bool:
    """Whether `value` is a list that spells one array, and is not a nest of arrays."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(x, int | float | complex | np.number) or is_numbers(x) for x in value)
    )


def variables_behind(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The variables that the tensors are computed from."""
    return [node.outputs[0] for node in ancestors(tensors) if node.op == VARIABLE]


def require_trained(fetches: Sequence[Tensor], session: Session | None) -> None:
    """Raise if the fetches would see a variable's initial value in place of the session's."""
    if not (session is None or isinstance(session, Session)):
        raise ArgumentTypeError(f"session must be a tp.Session, not {session!r}")
    for variable in variables_behind(fetches):
        described = f"the variable {variable.name!r} (built at {variable.node.source})"
        if isinstance(variable.graph, ScratchGraph):
            raise ArgumentError(
                f"the function makes {described}, which would start afresh in each trace; make "
                "variables and layers outside it, and pass session="
            )
        if session is None:
            raise ArgumentError(
                f"the function uses {described}, whose value only a session has; pass session="
            )
        if variable.graph is not session.graph:
            raise ArgumentError(f"{described} is not in the graph of the session that was passed")
