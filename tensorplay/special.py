"""Special functions of real numbers, with the names and values of `scipy.special`."""

from typing import Any

from tensorplay.arrays import logsumexp
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    gammaln,
    log_ndtr,
    logit,
    softplus,
    xlogy,
)

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "log_ndtr", "logit", "logsumexp",
    "polygamma", "softplus", "xlogy",
]  # fmt: skip

expit = ops.sigmoid


@builds_nodes
def polygamma(n: int, x: Any) -> Tensor:
    """The n-th derivative of `digamma`, for an int n."""
    order = as_integer(n, "the order")
    if order < 0:
        raise ArgumentError(f"the order cannot be negative, as {order} is")
    return ops.polygamma(x, order=order) if order else digamma(x)
