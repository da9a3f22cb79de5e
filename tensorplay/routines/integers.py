"""Divisors and bits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, larger, one_of
from tensorplay.arrays.manipulation import stored, with_rank
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, promote_operands
from tensorplay.registry.promotion import like_ufunc

__all__ = ["bitwise_count", "gcd", "lcm", "packbits", "unpackbits"]

_UINT8 = np.dtype("uint8")


def _integers(*values: ArrayLike) -> list[Tensor]:
    tensors = promote_operands(values)
    if is_inexact(tensors[0].dtype):
        raise ArgumentTypeError(f"expected integers, not {tensors[0].dtype}")
    return tensors


@builds_nodes
def gcd(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The greatest common divisor.

    Parameters
    ----------
    x1, x2
        Integers.

    Returns
    -------
    Tensor
        Not negative, and 0 where both are 0.
    """

    def step(pair: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Two steps of Euclid's. A pair that has a 0 is done, and stays as it is."""
        a, b = pair
        a = ops.where(b == 0, a, a % b)
        return a, ops.where(a == 0, b, b % a)

    def is_unfinished(pair: Sequence[Tensor]) -> Tensor:
        return arrays.any((pair[0] != 0) & (pair[1] != 0))

    pair = arrays.broadcast_arrays(*promote_operands(_integers(x1, x2), like_ufunc(np.gcd)))
    a, b = arrays.while_loop(is_unfinished, step, pair)
    return ops.abs(a + b)


@builds_nodes
def lcm(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The least common multiple.

    Parameters
    ----------
    x1, x2
        Integers.

    Returns
    -------
    Tensor
        0 where either is 0.
    """
    a, b = _integers(x1, x2)
    return ops.abs(a) // gcd(a, b) * ops.abs(b)


@builds_nodes
def bitwise_count(x: ArrayLike, /) -> Tensor:
    """How many bits of the absolute value are 1.

    Parameters
    ----------
    x
        Integers.

    Returns
    -------
    Tensor
        uint8.
    """
    (x,) = _integers(x)
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    bits, ones = as_type(ops.abs(x), unsigned), int(np.iinfo(unsigned).max)
    # Neighbouring counts are added in fields of 2, 4 and 8 bits. The product adds up the bytes.
    for width in (1, 2, 4):
        fields = ones // (2**width + 1)
        bits = (bits & fields) + ((bits >> width) & fields)
    return as_type((bits * (ones // 255)) >> (8 * unsigned.itemsize - 8), _UINT8)


def _bit_values(bitorder: str) -> Array:
    one_of(bitorder, ("big", "little"), "bitorder")
    return 1 << np.arange(8, dtype=_UINT8)[:: -1 if bitorder == "big" else 1]


def _along_last(a: Tensor, axis: int | None) -> Tensor:
    return arrays.ravel(a) if axis is None else arrays.moveaxis(with_rank(a, 1), axis, -1)


@builds_nodes
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Bytes made of eight elements each. The last is filled up with zeros.

    Parameters
    ----------
    a
        Booleans, or integers, of which all but 0 give a 1.
    axis
        The axis to pack. By default `a` is flattened.
    bitorder
        "big" if the first element is the highest bit, or "little".

    Returns
    -------
    Tensor
        uint8.
    """
    lines = _along_last(_integers(a)[0], axis)
    *leading, length = ops.shape_of(lines)
    count = (length + 7) // 8
    bits = ops.reshape(ops.pad_along(lines, len(leading), 0, 8 * count), shape=(*leading, count, 8))
    values = ops.where(bits != 0, _bit_values(bitorder), 0)
    return arrays.moveaxis(arrays.sum(values, -1, _UINT8), -1, axis or 0)


@builds_nodes
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Tensor:
    """The bits of bytes.

    Parameters
    ----------
    a
        uint8.
    axis
        The axis to unpack. By default `a` is flattened.
    count
        How many bits to give, with zeros for any beyond the last; if negative, how many to drop.
    bitorder
        "big" if the highest bit comes first, or "little".

    Returns
    -------
    Tensor
        Zeros and ones, as uint8.
    """
    lines = _along_last(as_tensor(a), axis)
    if lines.dtype != _UINT8:
        raise ArgumentTypeError(f"expected uint8, not {lines.dtype}")
    *leading, length = ops.shape_of(lines)
    bits = stored(as_type((lines[..., None] & _bit_values(bitorder)) != 0, _UINT8))
    bits = ops.reshape(bits, shape=(*leading, 8 * length))
    if count is not None:
        bits = ops.pad_along(bits, len(leading), 0, larger(8 * length, as_size(count)))[..., :count]
    return arrays.moveaxis(bits, -1, axis or 0)
