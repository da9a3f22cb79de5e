"""Probing a derivative: fixed numbers that stand in for random ones, and sums of what they give.

A special vector, such as one of ones, could hide something.
"""

from collections.abc import Iterable

from tensorplay.graph.dtypes import real_dtype, widened
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type

_PRIME = 65_521


def probe(like: Tensor, seed: int = 0) -> Tensor:
    """A tensor like this one, with no pattern. Its entries have either sign, and sizes near 1."""

    def part(stream: int) -> Tensor:
        k = (ops.iota(shape=ops.shape_of(like)) + 7_919 * (stream + 1)) % _PRIME
        share = as_type((k * k * k + 40_503 * k) % _PRIME, real_dtype(widened(like.dtype))) / _PRIME
        return ops.where(share < 0.5, share - 1, share)

    return ops.complex(part(2 * seed), part(2 * seed + 1)) if like.dtype.kind == "c" else part(seed)


def real_total(parts: Iterable[Tensor], like: Tensor) -> Tensor:
    """The real part of the sum of all their elements, in the precision of `like`."""
    dtype = real_dtype(widened(like.dtype))
    sums = (ops.sum(x, axis=tuple(range(x.ndim)), keepdims=False) for x in parts)
    return sum((as_type(x, dtype) for x in sums), as_type(0, dtype))
