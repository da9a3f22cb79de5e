"""Reading and updating by NumPy's index expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorplay.arrays.arguments import as_size, converted, larger, one_of, smaller
from tensorplay.arrays.manipulation import expand_dims, moveaxis, squeeze, tensor_and_axis
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, INT64, Array, as_array
from tensorplay.graph.errors import (
    ArgumentError,
    ConversionError,
    IndexTypeError,
    OutOfRangeError,
    ShapeError,
)
from tensorplay.graph.shapes import MAX_ELEMENTS, as_integer, broadcast_shapes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_widened, holds_tensors
from tensorplay.registry.attributes import Size
from tensorplay.registry.ops.indexing import are_distinct, is_small_part, is_updatable

__all__ = ["take", "take_along_axis"]

_Entry: TypeAlias = ArrayLike | slice | EllipsisType | None
# What goes between the brackets of `x[...]`.
Index: TypeAlias = _Entry | tuple[_Entry, ...]

_EVERYTHING = slice(None)


@dataclass(frozen=True)
class _Selection:
    """An index expression as steps: add axes, flip, take a window, then gather or drop axes."""

    added: list[int]
    flipped: list[int]
    # The attributes of a slice op, or None for the whole tensor.
    window: dict[str, list[Size]] | None
    gathered: dict[int, Tensor]
    # Where the index arrays' axes go in the result.
    placed: list[int]
    dropped: list[int]
    # The axes that are flipped, or that the window does not cover.
    narrowed: list[int]


@builds_nodes
def getitem(x: Tensor, key: Index) -> Tensor:
    """`x[key]`."""
    return _selected(x, _select(x, key))


def _selected(x: Tensor, selection: _Selection) -> Tensor:
    result = _window(_oriented(x, selection), selection)
    if selection.gathered:
        leading = moveaxis(result, list(selection.gathered), range(len(selection.gathered)))
        rows = ops.gather(leading, *selection.gathered.values())
        return moveaxis(rows, range(len(selection.placed)), selection.placed)
    return squeeze(result, selection.dropped) if selection.dropped else result


@dataclass(frozen=True)
class Updater:
    """What `x.at` and `x.at[key]` are."""

    x: Tensor
    key: Index = ...

    def __getitem__(self, key: Index) -> Updater:
        if self.key is not ...:
            raise IndexTypeError("`.at` takes one index; write x.at[i, j], not x.at[i][j]")
        return Updater(self.x, key)

    def set(self, value: ArrayLike) -> Tensor:
        """A copy of x with new values at the key.

        Parameters
        ----------
        value
            What broadcasts to the shape of `x[key]`. Of several writes to one place, the last wins.

        Returns
        -------
        Tensor
            Of x's shape and type. What was overwritten has gradient 0.

        Examples
        --------
        >>> tp.zeros(4).at[1:3].set(5).eval()
        array([0., 5., 5., 0.])
        """
        return at(self.x, self.key, value, ops.scatter_set, lambda old, new: new)

    def add(self, value: ArrayLike) -> Tensor:
        """A copy of x with values added at the key.

        Parameters
        ----------
        value
            What broadcasts to the shape of `x[key]`. A place that is named twice takes in both.

        Returns
        -------
        Tensor
            In the shape of x.

        Examples
        --------
        >>> tp.zeros(3).at[[0, 2, 0]].add(1).eval()
        array([2., 0., 1.])
        """
        return at(self.x, self.key, value, ops.scatter_add, ops.add)

    def multiply(self, value: ArrayLike) -> Tensor:
        """A copy of x multiplied by values at the key.

        Parameters
        ----------
        value
            What broadcasts to the shape of `x[key]`. A place that is named twice takes in both.

        Returns
        -------
        Tensor
            In the shape of x. Its derivatives are right where factors are zero.
        """
        return self._combined(value, ops.scatter_multiply, ops.multiply)

    def max(self, value: ArrayLike) -> Tensor:
        """A copy of x that is at least `value` at the key.

        Parameters
        ----------
        value
            What broadcasts to the shape of `x[key]`. A place that is named twice takes in both.

        Returns
        -------
        Tensor
            In the shape of x. Ties share the gradient equally. A NaN is the result and gets the
            gradient; whether a number at the same place does too is left open.
        """
        return self._combined(value, ops.scatter_max, ops.maximum)

    def min(self, value: ArrayLike) -> Tensor:
        """A copy of x that is at most `value` at the key.

        Parameters
        ----------
        value
            What broadcasts to the shape of `x[key]`. A place that is named twice takes in both.

        Returns
        -------
        Tensor
            In the shape of x. Ties share the gradient equally. A NaN is the result and gets the
            gradient; whether a number at the same place does too is left open.
        """
        return self._combined(value, ops.scatter_min, ops.minimum)

    def _combined(
        self, value: ArrayLike, one_by_one: Callable[..., Tensor], combine: Callable[..., Tensor]
    ) -> Tensor:
        def scatter(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
            if are_distinct(indices):
                return ops.scatter_set(x, combine(ops.gather(x, *indices), updates), *indices)
            return one_by_one(x, updates, *indices)

        return at(self.x, self.key, value, scatter, combine)


@builds_nodes
def at(
    x: Tensor,
    key: Index,
    value: ArrayLike,
    scatter: Callable[..., Tensor],
    combine: Callable[..., Tensor],
) -> Tensor:
    """x updated at `key`: by `scatter` for index arrays, else by `combine(old, value)`."""
    x = x if scatter is ops.scatter_set else as_widened(x)
    selection = _select(x, key)
    value = converted(value, x.dtype)
    if is_updatable(x) and not selection.added:
        read = _selected(x, selection)
        if is_small_part(read.shape, x.shape):
            return scatter(x, _stretched(value, ops.shape_of(read)), *_coordinates(x, selection))
    whole = _oriented(x, selection)
    part = _window(whole, selection)
    if selection.gathered:
        part = _scattered(part, selection, value, scatter)
    else:
        kept = [ops.size_of(part, a) for a in range(part.ndim) if a not in selection.dropped]
        part = combine(part, expand_dims(_stretched(value, kept), selection.dropped))
    if selection.window is not None:
        window = selection.window | {"shape": ops.shape_of(whole)}
        inside = ops.pad(ops.filled(selection.window["shape"], True, BOOL), **window)
        part = ops.where(inside, ops.pad(part, **window), whole)
    if selection.flipped:
        part = ops.flip(part, axis=selection.flipped)
    is_as_it_was = part.shape == x.shape and not selection.added
    return part if is_as_it_was else ops.reshape(part, shape=ops.shape_of(x))


@builds_nodes
def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The slices of x at given indices along an axis.

    Parameters
    ----------
    x
        A tensor or an array.
    indices
        Integers. A negative one counts from the end, unless it is clipped.
    axis
        The axis to index. By default x is flattened.
    mode
        With "raise", an index out of range is an error. "wrap" and "clip" bring it into range.

    Returns
    -------
    Tensor
        With the axes of `indices` in place of that axis. A slice that is taken twice gets the sum
        of both gradients.

    Examples
    --------
    >>> tp.take([10, 20, 30], [2, 0, 4], mode="wrap").eval()
    array([30, 10, 20])
    """
    x, axis = tensor_and_axis(x, axis)
    return getitem(x, (*[_EVERYTHING] * axis, in_mode(indices, ops.size_of(x, axis), mode)))


def in_mode(indices: ArrayLike, size: Size, mode: str) -> ArrayLike:
    """Indices for an axis of this size, wrapped or clipped into it if the mode says so."""
    one_of(mode, ("raise", "wrap", "clip"), "mode")
    if mode == "raise":
        return integer_indices(indices)
    index = ops.as_index(as_tensor(integer_indices(indices)))
    return index % size if mode == "wrap" else ops.clip(index, 0, size - 1)


@builds_nodes
def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Tensor:
    """For each line of x along an axis, its elements at that line's own indices.

    Parameters
    ----------
    x
        A tensor or an array.
    indices
        Integers of the rank of x, such as `argsort` gives. The other axes broadcast.
    axis
        The axis to index, or None for the flattened x.

    Returns
    -------
    Tensor
        As long along the axis as `indices`. An element that is taken twice gets the sum of both
        gradients.

    Examples
    --------
    >>> tp.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1).eval()
    array([[2],
           [3]])
    """
    x, chosen = tensor_and_axis(x, axis)
    indices = as_tensor(integer_indices(indices))
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices must have {x.ndim} dimensions, not {indices.ndim}")
    lines = [
        _checked(indices, x, chosen) if other == chosen else ops.positions_along(x, other)
        for other in range(x.ndim)
    ]
    return ops.gather(x, *lines)


def _oriented(x: Tensor, selection: _Selection) -> Tensor:
    x = expand_dims(x, selection.added) if selection.added else x
    return ops.flip(x, axis=selection.flipped) if selection.flipped else x


def _window(x: Tensor, selection: _Selection) -> Tensor:
    return x if selection.window is None else ops.slice(x, **selection.window)


def _coordinates(x: Tensor, selection: _Selection) -> list[Tensor]:
    """An index for each axis up to the last that the key narrows, in the layout of `x[key]`.

    A scatter with these needs no view of x, and so can work in place.
    """
    picked, placed = selection.gathered, selection.placed
    count = 1 + max([*picked, *selection.narrowed])
    sliced = [a for a in range(count) if a not in picked and a not in selection.dropped]
    rank = len(sliced) + len(placed)
    position = dict(zip(sliced, (a for a in range(rank) if a not in placed), strict=True))

    def followed_by_ones(index: Tensor, ones: int) -> Tensor:
        shape = (*ops.shape_of(index), *[1] * ones)
        return ops.reshape(index, shape=shape) if ones and index.ndim else index

    def coordinate(axis: int) -> Tensor:
        if axis in picked:
            return followed_by_ones(picked[axis], rank - 1 - placed[-1] if placed else 0)
        index = ops.iota(shape=(ops.size_of(x, axis),))
        if axis in selection.flipped:
            index = ops.flip(index, axis=[0])
        if selection.window is not None and axis in selection.narrowed:
            index = ops.slice(index, **{k: [v[axis]] for k, v in selection.window.items()})
        if axis in selection.dropped:
            return ops.reshape(index, shape=())
        return followed_by_ones(index, rank - 1 - position[axis])

    return list(map(coordinate, range(count)))


def _scattered(
    x: Tensor, selection: _Selection, value: Tensor, scatter: Callable[..., Tensor]
) -> Tensor:
    axes, indices = list(selection.gathered), list(selection.gathered.values())
    leading = moveaxis(x, axes, range(len(axes)))
    front = range(len(selection.placed))
    read = moveaxis(ops.gather(leading, *indices), front, selection.placed)
    updates = moveaxis(_stretched(value, ops.shape_of(read)), selection.placed, front)
    return moveaxis(scatter(leading, updates, *indices), range(len(axes)), axes)


def _stretched(value: Tensor, shape: Sequence[Size]) -> Tensor:
    extra = value.ndim - len(shape)
    return ops.broadcast_to(squeeze(value, range(extra)) if extra > 0 else value, shape=shape)


def _select(x: Tensor, key: Index) -> _Selection:
    entries, adjacent = _entries(x, key)
    added = [axis for axis, entry in enumerate(entries) if entry is None]
    own_axis = {axis: axis - sum(a < axis for a in added) for axis in range(len(entries))}
    picks = {a: e for a, e in enumerate(entries) if e is not None and not isinstance(e, slice)}
    for axis, pick in picks.items():
        _check_now(pick, x, own_axis[axis])
    # An int is a window of one if its range is known. Beside an array, NumPy treats it as one.
    plain = all(
        isinstance(pick, int) and isinstance(x.shape[own_axis[axis]], int)
        for axis, pick in picks.items()
    )
    ranges = [entry if isinstance(entry, slice) else _EVERYTHING for entry in entries]
    gathered = {}
    for axis, pick in picks.items():
        if plain:
            ranges[axis] = slice(pick, pick + 1 or None)
        else:
            gathered[axis] = _checked(as_tensor(pick), x, own_axis[axis])
    flipped = [axis for axis, entry in enumerate(ranges) if _step(entry) < 0]
    window = None
    if not all(map(_is_everything, ranges)):
        sizes = [1 if a in added else ops.size_of(x, own_axis[a]) for a in range(len(entries))]
        columns = zip(*map(_resolve, ranges, sizes), strict=True)
        window = dict(zip(("starts", "steps", "shape"), map(list, columns), strict=True))
    first = min(gathered, default=0) if adjacent else 0
    placed = list(range(first, first + _broadcast_rank(list(gathered.values()))))
    narrowed = [a for a, entry in enumerate(ranges) if a in flipped or not _is_everything(entry)]
    dropped = list(picks) if plain else []
    return _Selection(added, flipped, window, gathered, placed, dropped, narrowed)


def _broadcast_rank(indices: Sequence[Tensor]) -> int:
    try:
        return len(broadcast_shapes(*(index.shape for index in indices)))
    except ShapeError as error:
        raise OutOfRangeError(f"the index arrays' {error}") from None


def _entries(x: Tensor, key: Index) -> tuple[list[Any], bool]:
    """None or an index for each axis, and whether no slice lies between the ints and arrays."""
    written = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    kinds = "".join("s" if e is None or e is ... or isinstance(e, slice) else "a" for e in written)
    spare = x.ndim - sum(map(_axes_taken, written))
    ellipses = sum(entry is ... for entry in written)
    if spare < 0 or ellipses > 1:
        raise OutOfRangeError(f"too many indices for {x.ndim} dimensions, or more than one `...`")
    entries: list[Any] = []
    for entry in written if ellipses else [*written, ...]:
        if entry is ...:
            entries += [_EVERYTHING] * spare
        elif _is_mask(entry):
            axis = sum(earlier is not None for earlier in entries)
            entries += _mask_positions(entry, x, axis)
        else:
            entries.append(entry)
    return entries, "s" not in kinds.strip("s")


def _entry(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    is_fixed = not holds_tensors(item)
    if is_fixed and _is_mask(mask := _index_array(item)) and mask.ndim:
        return mask
    index = integer_indices(item)
    return int(index) if is_fixed and not index.ndim else index


def _index_array(item: Any) -> Any:
    try:
        array = as_array(item)
    except ConversionError as error:
        raise IndexTypeError(f"{item!r} is not an index, which is an integer of 64 bits") from error
    return array.astype(INT64) if array.size == 0 and isinstance(item, list | tuple) else array


def integer_indices(item: Any) -> Any:
    """An integer tensor or array. An empty list counts as one."""
    index = as_tensor(item) if holds_tensors(item) else _index_array(item)
    if index.dtype.kind == "b":
        raise IndexTypeError(
            "a boolean index would give a shape that depends on values; "
            "keep the shape with tp.where(mask, x, 0)"
        )
    if index.dtype.kind not in "iu":
        raise IndexTypeError(f"indices must be integers, not {index.dtype}")
    return index


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == BOOL


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _mask_positions(mask: Array, x: Tensor, first_axis: int) -> list[Any]:
    positions: list[Any] = list(np.nonzero(mask))
    for i, length in enumerate(mask.shape):
        size = ops.size_of(x, first_axis + i)
        message = f"a mask of length {length} does not fit an axis of size {{}}"
        if isinstance(size, Tensor):
            positions[i] = ops.require(
                positions[i], size == length, size, error="index", message=message
            )
        elif size != length:
            raise OutOfRangeError(message.format(size))
    return positions


def _check_now(index: Any, x: Tensor, axis: int) -> None:
    size = x.shape[axis]
    if isinstance(size, int) and not isinstance(index, Tensor) and np.size(index):
        for value in (int(np.min(index)), int(np.max(index))):
            if not -size <= value < size:
                raise OutOfRangeError(f"index {value} is out of range for an axis of size {size}")


def _checked(index: Tensor, x: Tensor, axis: int) -> Tensor:
    return ops.check_indices(index, ops.size_of(x, axis), what="index", wrap=True)


def _is_everything(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and abs(_step(entry)) == 1


def _step(entry: slice) -> int:
    step = 1 if entry.step is None else as_integer(entry.step, "a slice's step")
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0")
    return max(-MAX_ELEMENTS, min(step, MAX_ELEMENTS))


def _resolve(entry: slice, size: Size) -> tuple[Size, int, Size]:
    """The start, step and count of a slice, in the flipped axis if its step is negative."""
    if _is_everything(entry):
        return 0, 1, size
    step = _step(entry)
    start = 0 if entry.start is None else _bound(entry.start, step, size)
    stop = size if entry.stop is None else _bound(entry.stop, step, size)
    length = larger(stop - start, 0)
    return start, abs(step), length if abs(step) == 1 else (length + abs(step) - 1) // abs(step)


def _bound(written: Any, step: int, size: Size) -> Size:
    bound = as_size(written)
    if isinstance(bound, Tensor):
        bound = bound if step > 0 else ~bound
        return ops.clip(ops.where(bound < 0, bound + size, bound), 0, size)
    bound = max(-MAX_ELEMENTS, min(bound if step > 0 else ~bound, MAX_ELEMENTS))
    if bound < 0:
        return larger(size + bound, 0)
    return smaller(bound, size) if bound else 0
