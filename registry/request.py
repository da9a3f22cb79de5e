"""What the reverse sweep wants of the rule that it is calling.

Most rules need not ask. Control flow's do, and so do those whose formula for an unused output would
be 0/0.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import NamedTuple

from tensorplay.graph.modes import setting
from tensorplay.graph.tensor import Tensor


class Request(NamedTuple):
    """Which outputs have a gradient, which inputs need one, and how terms are summed."""

    used_outputs: list[bool]
    wanted_inputs: list[bool]
    aggregate: Callable[[list[Tensor]], Tensor]
    # For some captures of a branch or a loop, a sum of other terms, which its own is to include.
    running_sums: Mapping[Tensor, Tensor] = MappingProxyType({})


current_request: ContextVar[Request] = ContextVar("request")

_NO_REQUEST = Request([], [], sum)  # type: ignore[arg-type]


def is_inside_rule() -> bool:
    """Whether a rule is running, in which complex gradients are conjugated."""
    return current_request.get(_NO_REQUEST) is not _NO_REQUEST


def outside_rules() -> AbstractContextManager[None]:
    """Run a user's function with the user's conventions, even if a rule is what calls it."""
    return setting(current_request, _NO_REQUEST)
