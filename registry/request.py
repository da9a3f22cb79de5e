"""What the reverse sweep wants of the rule that it is calling.

Most rules need not ask. Control flow's do, and so do those whose formula for an unused output would
be 0/0.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from tensorplay.graph.tensor import Tensor


class Request(NamedTuple):
    """Which outputs have a gradient, which inputs need one, and how terms are summed."""

    used_outputs: list[bool]
    wanted_inputs: list[bool]
    aggregate: Callable[[list[Tensor]], Tensor]


current_request: ContextVar[Request] = ContextVar("request")
