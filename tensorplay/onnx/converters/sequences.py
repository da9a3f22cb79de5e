"""Sequences of tensors, as exporters use them to split and join: with known lengths and places."""

from collections.abc import Iterable

from tensorplay import arrays
from tensorplay.graph.errors import OutOfRangeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.movement import pieces
from tensorplay.onnx.errors import UnsupportedError
from tensorplay.onnx.operation import Operation, TensorList
from tensorplay.onnx.table import converts
from tensorplay.registry.apply import as_tensor

_MAX_LENGTH = 65_536


def _position(node: Operation, position: Tensor, length: int, may_be_last: bool = False) -> int:
    place = int(node.fixed(position, "a position in a sequence").item())
    if not -length <= place < length + may_be_last:
        raise OutOfRangeError(f"position {place} is out of range for a sequence of {length}")
    return place + length if place < 0 else place


def _as_list(items: Iterable[Tensor]) -> TensorList:
    return TensorList(tuple(items))


@converts("SequenceConstruct", "SequenceEmpty")
def _construct(node: Operation, *items: Tensor) -> TensorList:
    return TensorList(items)


@converts("SequenceLength")
def _length(node: Operation, sequence: TensorList) -> Tensor:
    return as_tensor(len(sequence.items))


@converts("SequenceAt")
def _at(node: Operation, sequence: TensorList, position: Tensor) -> Tensor:
    return sequence.items[_position(node, position, len(sequence.items))]


@converts("SequenceInsert")
def _insert(
    node: Operation, sequence: TensorList, x: Tensor, position: Tensor | None = None
) -> TensorList:
    items = sequence.items
    place = len(items) if position is None else _position(node, position, len(items), True)
    return TensorList((*items[:place], x, *items[place:]))


@converts("SequenceErase")
def _erase(node: Operation, sequence: TensorList, position: Tensor | None = None) -> TensorList:
    items = sequence.items
    place = len(items) - 1 if position is None else _position(node, position, len(items))
    return TensorList(items[:place] + items[place + 1 :])


@converts("ConcatFromSequence")
def _join(node: Operation, sequence: TensorList) -> Tensor:
    join = arrays.stack if node.attrs["new_axis"] else arrays.concat
    return join(sequence.items, node.attrs["axis"])


@converts("SplitToSequence")
def _split(node: Operation, x: Tensor, split: Tensor | None = None) -> TensorList:
    axis = as_axis(node.attrs["axis"], x.ndim)
    if split is not None and split.ndim:
        return _as_list(pieces(x, axis, node.sizes(split, "the lengths")))
    if not isinstance(size := x.shape[axis], int):
        raise node.unsettled("the length of a sequence", shape_of=x)
    share = 1 if split is None else int(node.fixed(split, "the length of a piece"))
    if share < 1 or size > share * _MAX_LENGTH:
        raise UnsupportedError(f"a sequence has at most {_MAX_LENGTH} pieces, none of them empty")
    parts = pieces(x, axis, [min(share, size - start) for start in range(0, size, share)])
    is_dropped = split is None and not node.attrs["keepdims"]
    return _as_list(arrays.squeeze(part, axis) if is_dropped else part for part in parts)
