"""Checking the options that several solvers share."""

import math
import numbers

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


def tolerance(value: float | Tensor, name: str, like: Tensor) -> Tensor:
    """A tolerance as a scalar of the unknowns' type. It may be a tensor, as under `tp.jit`."""
    message = f"{name} must be finite and not negative"
    if isinstance(value, Tensor) and value.ndim == 0 and value.dtype.kind in "iuf":
        tensor = ops.stop_gradient(as_type(value, like.dtype))
        holds = ops.isfinite(tensor) & (tensor >= 0)
        return ops.require(tensor, holds, error="value", message=message)
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be one real number, not {value!r}")
    if not 0 <= value < math.inf:
        raise ArgumentError(f"{message}, and is {value}")
    return as_type(float(value), like.dtype)


def step_limit(max_steps: int) -> int:
    """`max_steps`, if it is a positive integer."""
    limit = as_integer(max_steps, "max_steps")
    if limit < 1:
        raise ArgumentError(f"max_steps must be at least 1, not {limit}")
    return limit
