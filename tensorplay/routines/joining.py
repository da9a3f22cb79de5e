"""More ways to join tensors, and to split them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import overload

from tensorplay import arrays
from tensorplay.arrays.arguments import tensor_list
from tensorplay.arrays.manipulation import concat, with_rank
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import as_tensor, promote_operands
from tensorplay.registry.promotion import to_common_storage

__all__ = [
    "append", "atleast_1d", "atleast_2d", "atleast_3d", "block", "c_", "column_stack", "dsplit",
    "dstack", "hsplit", "r_", "vsplit",
]  # fmt: skip


def _one_or_all(tensors: Iterable[Tensor]) -> Tensor | tuple[Tensor, ...]:
    results = tuple(tensors)
    return results[0] if len(results) == 1 else results


def _with_depth(x: ArrayLike) -> Tensor:
    x = with_rank(x, 2)
    return x[..., None] if x.ndim == 2 else x


def _as_columns(x: ArrayLike) -> Tensor:
    x = as_tensor(x)
    return with_rank(x, 2).T if x.ndim < 2 else x


@overload
def atleast_1d(x: ArrayLike, /) -> Tensor: ...
@overload
def atleast_1d(x: ArrayLike, y: ArrayLike, /, *arys: ArrayLike) -> tuple[Tensor, ...]: ...
@builds_nodes
def atleast_1d(*arys: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Tensors with at least one dimension.

    Parameters
    ----------
    *arys
        Tensors. A scalar becomes a vector.

    Returns
    -------
    Tensor, or a tuple for several
        The same elements.
    """
    return _one_or_all(with_rank(x, 1) for x in arys)


@overload
def atleast_2d(x: ArrayLike, /) -> Tensor: ...
@overload
def atleast_2d(x: ArrayLike, y: ArrayLike, /, *arys: ArrayLike) -> tuple[Tensor, ...]: ...
@builds_nodes
def atleast_2d(*arys: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Tensors with at least two dimensions.

    Parameters
    ----------
    *arys
        Tensors. A vector becomes a row.

    Returns
    -------
    Tensor, or a tuple for several
        The same elements.
    """
    return _one_or_all(with_rank(x, 2) for x in arys)


@overload
def atleast_3d(x: ArrayLike, /) -> Tensor: ...
@overload
def atleast_3d(x: ArrayLike, y: ArrayLike, /, *arys: ArrayLike) -> tuple[Tensor, ...]: ...
@builds_nodes
def atleast_3d(*arys: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Tensors with at least three dimensions.

    Parameters
    ----------
    *arys
        Tensors. The shape (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1).

    Returns
    -------
    Tensor, or a tuple for several
        The same elements.
    """
    return _one_or_all(map(_with_depth, arys))


@builds_nodes
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A tensor with more values at its end.

    Parameters
    ----------
    arr, values
        Tensors whose shapes differ only along `axis`.
    axis
        The axis to extend. By default both are flattened.

    Returns
    -------
    Tensor
        Their concatenation.
    """
    return arrays.concat([as_tensor(arr), as_tensor(values)], axis)


@builds_nodes
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    """Tensors joined along their second axis.

    Parameters
    ----------
    tup
        The tensors. Vectors are taken as columns.

    Returns
    -------
    Tensor
        Of at least two dimensions.
    """
    return arrays.concat(list(map(_as_columns, tensor_list(tup))), 1)


@builds_nodes
def dstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their third axis.

    Parameters
    ----------
    tup
        The tensors, which are first given three dimensions as by `atleast_3d`.
    dtype
        The result's type, by default their common one.

    Returns
    -------
    Tensor
        Of at least three dimensions.
    """
    return arrays.concat(list(map(_with_depth, tensor_list(tup))), 2, dtype=dtype)


def _depth(blocks: object) -> int:
    """How deep the lists nest, which must be the same everywhere."""
    if isinstance(blocks, tuple):
        raise ArgumentTypeError("blocks are arranged by lists, and not by tuples")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ShapeError("the lists must nest equally deep, and none can be empty")
    return 1 + depths.pop()


def _joined(blocks: ArrayLike, depth: int) -> Tensor:
    if not isinstance(blocks, list):
        return as_tensor(blocks)
    parts = [_joined(part, depth - 1) for part in blocks]
    rank = max(depth, *(part.ndim for part in parts))
    return concat([with_rank(part, rank) for part in parts], -depth)


@builds_nodes
def block(arrays: ArrayLike) -> Tensor:
    """A tensor assembled from nested lists of blocks.

    Parameters
    ----------
    arrays
        The innermost lists are joined along the last axis, the next along the one before, and so
        on.

    Returns
    -------
    Tensor
        For example, `block([[a, b], [c, d]])` is a matrix of four.
    """
    return _joined(arrays, _depth(arrays))


@builds_nodes
def vsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along the first axis.

    Parameters
    ----------
    ary
        A tensor of at least two dimensions.
    indices_or_sections
        The number of equal pieces, or the indices to cut before.

    Returns
    -------
    list of Tensor
        The pieces.
    """
    ary = as_tensor(ary)
    if ary.ndim < 2:
        raise ShapeError(f"expected at least two dimensions, not shape {ary.shape}")
    return arrays.split(ary, indices_or_sections, 0)


@builds_nodes
def hsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along the second axis, or along a vector.

    Parameters
    ----------
    ary
        A tensor.
    indices_or_sections
        The number of equal pieces, or the indices to cut before.

    Returns
    -------
    list of Tensor
        The pieces.
    """
    ary = as_tensor(ary)
    return arrays.split(ary, indices_or_sections, int(ary.ndim > 1))


@builds_nodes
def dsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along the third axis.

    Parameters
    ----------
    ary
        A tensor of at least three dimensions.
    indices_or_sections
        The number of equal pieces, or the indices to cut before.

    Returns
    -------
    list of Tensor
        The pieces.
    """
    return arrays.split(ary, indices_or_sections, 2)


def _written_out(item: ArrayLike | slice) -> ArrayLike:
    """A slice as its range. An imaginary step is a number of points, which include the end."""
    if isinstance(item, str):
        raise ArgumentTypeError(f"the directive {item!r} is not supported; use tp.concatenate")
    if not isinstance(item, slice):
        return item
    if isinstance(item.step, complex):
        return arrays.linspace(
            0 if item.start is None else item.start, item.stop, int(abs(item.step))
        )
    return arrays.arange(
        0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step
    )


@dataclass(frozen=True)
class _Joiner:
    """`r_[a, 0, 1:4]` joins tensors, numbers and ranges as rows, and `c_[a, b]` as columns."""

    shaped: Callable[[Tensor], Tensor]
    axis: int

    @builds_nodes
    def __getitem__(self, key: ArrayLike | slice | tuple[ArrayLike | slice, ...]) -> Tensor:
        items = tensor_list(key if isinstance(key, tuple) else [key])
        parts = promote_operands(list(map(_written_out, items)), to_common_storage)
        return arrays.concat(list(map(self.shaped, parts)), self.axis)


r_ = _Joiner(functools.partial(with_rank, rank=1), 0)
c_ = _Joiner(_as_columns, -1)
