"""The numbers that optimisers take, any of which may be a scalar tensor."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tensorplay.graph.dtypes import Array, DType, as_array, real_dtype, widened
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import as_type

Rate: TypeAlias = float | np.floating | Array | Tensor


def checked_rate(rate: Any, what: str, below: float = np.inf) -> Any:
    """A scalar tensor, or a Python number in [0, below)."""
    value = rate if isinstance(rate, Tensor) else as_array(rate)
    if value.ndim or widened(value.dtype).kind not in "iuf":
        raise ArgumentTypeError(f"{what} must be a real number or a scalar tensor, not {rate!r}")
    if isinstance(value, Tensor):
        return value
    if not 0 <= value < below:
        raise ArgumentError(f"{what} must be at least 0 and below {below}, not {rate}")
    return float(value)


def in_precision_of(rate: Rate, dtype: DType) -> Tensor:
    """A rate as a real tensor that does not widen `dtype`."""
    return as_type(rate, real_dtype(dtype))


def is_zero(rate: Rate) -> bool:
    """Whether a term with this rate can be left out of the graph."""
    return not isinstance(rate, Tensor) and rate == 0
