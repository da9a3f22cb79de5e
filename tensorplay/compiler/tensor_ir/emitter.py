"""Making values, with simplification and common subexpression elimination (CSE) on the way."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import INT64, DType
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import Node


class Emitter:
    """The values of one block."""

    def __init__(self, simplify: Callable[["Emitter", Value], Value | None]) -> None:
        # The program's node that new values come from, and the device that they go on.
        self.node: Node | None = None
        self.device = ""
        self._simplify = simplify
        self._known: dict[Hashable, Value] = {}
        self._serials = itertools.count()

    def make(
        self, op: str, inputs: Sequence[Value], shape: Space, dtype: DType, /, **attrs: Any
    ) -> Value:
        """A value equal to `op(*inputs)`: an existing one (CSE), or else a simplified new one."""
        key = (op, tuple(inputs), shape, dtype, fingerprint(attrs) if attrs else (), self.device)
        value = self._known.get(key)
        if value is None:
            candidate = self.distinct(op, inputs, shape, dtype, **attrs)
            value = self._known[key] = self._simplify(self, candidate) or candidate
        return value

    def distinct(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Space,
        dtype: DType,
        after: Sequence[Value] = (),
        /,
        **attrs: Any,
    ) -> Value:
        """A new value, which is exempt from CSE and from simplification."""
        serial = next(self._serials)
        return Value(
            op, tuple(inputs), shape, dtype, attrs, self.node, serial, tuple(after), self.device
        )

    def copy(self, value: Value) -> Value:
        """`value` in a buffer of its own."""
        return self.distinct("copy", [value], value.shape, value.dtype)

    def fill(self, number: Any, dtype: DType, shape: Space = ()) -> Value:
        """`number` everywhere."""
        return self.make("fill", (), shape, dtype, value=dtype.type(number))

    def extent(self, extent: Extent) -> Value:
        """A size as an int64 scalar."""
        if isinstance(extent, int):
            return self.fill(extent, INT64)
        return self.make("size", (), (), INT64, symbol=extent)

    def map(self, op: str, *inputs: Value, dtype: DType | None = None) -> Value:
        """An elementwise op, by default of its last input's type."""
        shape = broadcast(*(value.shape for value in inputs))
        return self.make(op, inputs, shape, inputs[-1].dtype if dtype is None else dtype)

    def view(self, op: str, x: Value, shape: Space, **attrs: Any) -> Value:
        """A view of x, such as a reshape or a slice."""
        return self.make(op, [x], shape, x.dtype, **attrs)

    def permuted(self, x: Value, axes: tuple[int, ...]) -> Value:
        """x with its axes in this order, after it has gained the leading ones that it lacks."""
        shape = (1,) * (len(axes) - len(x.shape)) + x.shape
        whole = self.view("reshape", x, shape)
        return self.view("permute_dims", whole, tuple(shape[axis] for axis in axes), axes=axes)

    def reduce(self, op: str, x: Value, axes: Sequence[int], shape: Space) -> Value:
        """A reduction, reshaped to `shape`."""
        if op == "sum" and x.dtype.kind == "f" and axes and all(x.shape[a] == 1 for a in axes):
            x = self.map("add", x, self.fill(0, x.dtype))  # Any sum starts from 0, so is never -0.
        axes = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
        reduced = self.make(op, [x], kept, x.dtype, axis=axes) if axes else x
        return self.view("reshape", reduced, shape)


def broadcast(*shapes: Space) -> Space:
    """The broadcast of shapes that are known to fit."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((extent for extent in column if extent != 1), 1) for column in columns)[::-1]
