"""What several families of converters need."""

from collections.abc import Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.graph.errors import FileFormatError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import DIMENSION_SIZE, Size


def scalar(x: Tensor) -> Tensor:
    """A tensor of one element, without axes."""
    return ops.reshape(x, shape=()) if x.ndim else x


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """x with axes of size 1 after it, so that its first meets `axis` of a tensor of `rank`."""
    trailing = rank - as_axis(axis, rank) - x.ndim
    return ops.reshape(x, shape=(*ops.shape_of(x), *[1] * trailing)) if trailing > 0 else x


def is_dimension(size: Size, x: Tensor, axis: int) -> bool:
    """Whether `size` is that of an axis of x in every run."""
    if not isinstance(size, Tensor):
        return size == x.shape[axis]
    if size.node.op != DIMENSION_SIZE:
        return False
    (measured,), measured_axis = size.node.inputs, size.node.attrs["axis"]
    is_named_alike = (
        isinstance(x.shape[axis], str) and x.shape[axis] == measured.shape[measured_axis]
    )
    return is_named_alike or (measured is x and measured_axis == axis)


def choose(condition: Any, first: Any, second: Any) -> Any:
    """`where`, for sizes, which stay numbers if they can."""
    if isinstance(condition, Tensor):
        return arrays.where(condition, first, second)
    return first if condition else second


def ceil_divide(size: Any, step: Any) -> Any:
    """`size / step`, rounded up."""
    return -(-size // step)


def counted(items: Sequence[Any], count: int, what: str) -> Sequence[Any]:
    """`items`, if there are `count` of them."""
    if len(items) != count:
        raise FileFormatError(f"{what} must have {count} entries, not {len(items)}")
    return items
