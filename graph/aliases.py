"""The types of the arguments that public functions share.

A module that uses them starts with `from __future__ import annotations`, so that `help()` shows
their names and not their definitions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.shapes import Dimension
from tensorplay.graph.tensor import Tensor


class SupportsArray(Protocol):
    """An array or scalar of NumPy's, or of a library that converts to NumPy."""

    def __array__(self) -> Array: ...


class NestedSequence(Protocol):
    """A list, tuple or range of array-likes. Text is none, as its `in` takes only text."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> ArrayLike: ...
    def __iter__(self) -> Iterator[ArrayLike]: ...
    def __contains__(self, value: object, /) -> bool: ...


class Feeds(Protocol):
    """A dict of values by tensor or name. A `Mapping` of either would refuse a dict of just one."""

    def items(self) -> Iterable[tuple[Tensor | str, ArrayLike]]: ...


# An operand: a tensor, an array, a Python number, or nested lists of those.
ArrayLike: TypeAlias = Tensor | SupportsArray | bool | int | float | complex | NestedSequence
# An element type: `tp.float32`, `np.float32`, `float` or "float32".
DTypeLike: TypeAlias = DType | type | str
# One size: an int, or a scalar integer tensor.
SizeLike: TypeAlias = SupportsIndex | Tensor
# One size or several. A `Dimension` is allowed so that a known `x.shape` can be passed.
ShapeLike: TypeAlias = SizeLike | Sequence[SizeLike | Dimension]
# One axis, several, or None for all.
Axes: TypeAlias = int | Sequence[int] | None
# Tensors, arrays or other values, which may nest in lists, tuples, dicts and dataclasses. No type
# can say how one nest follows from another, so a checker accepts every use of this.
Nested: TypeAlias = Any

# The rest are for overloads, which tell a checker the result in the cases where a type can say it.
# A leaf of a nest, which comes back from a traced function as one tensor.
Leaf: TypeAlias = Tensor | Array | np.generic | bool | int | float | complex
# A nest that keeps its type, since it holds no number or array that would become a tensor.
_OnlyTensors: TypeAlias = "Sequence[Tensor | _OnlyTensors] | Mapping[Any, Tensor | _OnlyTensors]"
TensorNest = TypeVar("TensorNest", bound=_OnlyTensors)
