"""GRU and LSTM, on `scan`. Their gates are in PyTorch's order, and their weights are (in, out)."""

from typing import Any, ClassVar

from tensorplay import arrays
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.nesting import flatten, mapped, unflatten
from tensorplay.graph.tensor import Tensor
from tensorplay.nn.functional import linear
from tensorplay.nn.functional.spatial import per_axis
from tensorplay.nn.layers import as_input, weight_of
from tensorplay.nn.module import Module
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell"]


class _Cell(Module):
    _gates: ClassVar[int]
    _kernels = ("weight_ih", "weight_hh")

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.hidden_size, width = hidden_size, self._gates * hidden_size
        self.weight_ih = weight_of((input_size, width), hidden_size)
        self.weight_hh = weight_of((hidden_size, width), hidden_size)
        self.bias_ih, self.bias_hh = (
            weight_of((width,), hidden_size) if bias else None for _ in range(2)
        )

    def forward(self, x: Any, state: Any = None) -> Any:
        """The next state, from (batch, features) and a state that is by default zeros."""
        projected = self._input_projection(as_input(x))
        state = self._zeros(projected) if state is None else mapped(as_input, state)
        return self._next(projected, state)

    def _input_projection(self, x: Tensor) -> Tensor:
        """The input's part of the gates. For a whole sequence it is one large product."""
        return linear(x, self.weight_ih, self.bias_ih)

    def _zeros(self, projected: Tensor) -> Any:
        return ops.filled((*ops.shape_of(projected)[:-1], self.hidden_size), 0, projected.dtype)

    def _next(self, projected: Tensor, state: Any) -> Any:
        raise NotImplementedError


class GRUCell(_Cell):
    """One step of a GRU. Its state is h."""

    _gates = 3

    def _next(self, projected: Tensor, state: Tensor) -> Tensor:
        given = arrays.split(projected, 3, axis=-1)
        own = arrays.split(linear(state, self.weight_hh, self.bias_hh), 3, axis=-1)
        reset, update = ops.sigmoid(given[0] + own[0]), ops.sigmoid(given[1] + own[1])
        candidate = ops.tanh(given[2] + reset * own[2])
        return candidate + update * (state - candidate)


class LSTMCell(_Cell):
    """One step of an LSTM. Its state is (h, c)."""

    _gates = 4

    def _zeros(self, projected: Tensor) -> Any:
        return (super()._zeros(projected),) * 2

    def _next(self, projected: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        hidden, cell = _pair(state)
        gates = projected + linear(hidden, self.weight_hh, self.bias_hh)
        input_gate, forget_gate, candidate, output_gate = arrays.split(gates, 4, axis=-1)
        cell = ops.sigmoid(forget_gate) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
        return ops.sigmoid(output_gate) * ops.tanh(cell), cell


class _Recurrent(Module):
    _cell: ClassVar[type[_Cell]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        bidirectional: bool = False,
    ) -> None:
        self.directions = 1 + bool(bidirectional)
        sizes = [
            input_size,
            *[self.directions * hidden_size] * (per_axis(num_layers, 1, "num_layers")[0] - 1),
        ]
        self.cells = [
            self._cell(size, hidden_size, bias) for size in sizes for _ in range(self.directions)
        ]

    def forward(self, x: Any, state: Any = None, *, lengths: Any = None) -> tuple[Tensor, Any]:
        """The last layer's h at each time, and the last state, from (batch, time, features).

        Each part of a state is (layers * directions, batch, hidden). Past a row's entry in
        `lengths`, its state stays and its outputs are 0.
        """
        x = as_input(x)
        if x.ndim != 3:
            raise ShapeError(f"expected (batch, time, features), not shape {x.shape}")
        x, lasts = x.swapaxes(0, 1), []
        is_real = None if lengths is None else _length_mask(as_tensor(lengths), x)
        for first in range(0, len(self.cells), self.directions):
            outputs = []
            for number in range(first, first + self.directions):
                start = state if state is None else _row(state, number, len(self.cells))
                last, hidden = _run(self.cells[number], x, start, is_real, number > first)
                lasts.append(last)
                outputs.append(hidden)
            x = arrays.concat(outputs, axis=-1)
        columns = zip(*(flatten(last)[0] for last in lasts), strict=True)
        return x.swapaxes(0, 1), unflatten(flatten(lasts[0])[1], map(arrays.stack, columns))


class GRU(_Recurrent):
    """A GRU. Its state is h."""

    _cell = GRUCell


class LSTM(_Recurrent):
    """An LSTM. Its state is (h, c)."""

    _cell = LSTMCell


def _pair(state: Any) -> Any:
    if not (isinstance(state, tuple | list) and len(state) == 2):
        raise ArgumentTypeError(f"an LSTM's state is a pair (h, c), not {state!r}")
    return state


def _length_mask(lengths: Tensor, x: Tensor) -> Tensor:
    """Which of x's (time, batch) places count, with an axis for the features."""
    if lengths.dtype.kind not in "iu":
        raise ArgumentTypeError(f"lengths must be integers, not {lengths.dtype}")
    times, rows, _ = ops.shape_of(x)
    lengths = ops.ensure_shape(lengths, shape=(rows,), what="lengths")
    fits = (lengths >= 0) & (lengths <= times)
    message = "a length must lie between 0 and the number of times"
    lengths = ops.require(lengths, fits, error="value", message=message)
    return (arrays.arange(times)[:, None] < lengths)[..., None]


def _row(state: Any, number: int, count: int) -> Any:
    def row(part: Any) -> Tensor:
        part = as_input(part)
        if part.ndim != 3 or part.shape[0] != count:
            raise ShapeError(f"a state must be ({count}, batch, hidden), not of shape {part.shape}")
        return part[number]

    return mapped(row, state)


def _run(
    cell: _Cell, x: Tensor, start: Any, is_real: Tensor | None, reverse: bool
) -> tuple[Any, Tensor]:
    def step(state: Any, row: tuple[Tensor, Tensor | None]) -> tuple[Any, Tensor]:
        (parts, structure), counts = flatten(cell._next(row[0], state)), row[1]
        if counts is None:
            return unflatten(structure, parts), parts[0]
        kept = (
            ops.where(counts, new, old) for new, old in zip(parts, flatten(state)[0], strict=True)
        )
        return unflatten(structure, kept), ops.where(counts, parts[0], 0)

    # Padding may be anything, and a NaN there would reach the weights' gradients.
    projected = cell._input_projection(x if is_real is None else ops.where(is_real, x, 0))
    zeros = cell._zeros(ops.filled(ops.shape_of(projected)[1:], 0, projected.dtype))
    initial = zeros if start is None else start
    return arrays.scan(step, initial, (projected, is_real), reverse=reverse)
