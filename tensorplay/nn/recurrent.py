"""GRU and LSTM, on `scan`. Their gates are in PyTorch's order, and their weights are (in, out)."""

from __future__ import annotations

from typing import Any, ClassVar, Generic, TypeVar

from tensorplay import arrays
from tensorplay.arrays.variables import VariableOrNone
from tensorplay.graph.aliases import ArrayLike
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


# h for a GRU, and (h, c) for an LSTM.
State = TypeVar("State")


class _Cell(Module, Generic[State]):
    _gates: ClassVar[int]
    _kernels = ("weight_ih", "weight_hh")
    bias_ih: VariableOrNone
    bias_hh: VariableOrNone

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.hidden_size, width = hidden_size, self._gates * hidden_size
        self.weight_ih = weight_of((input_size, width), hidden_size)
        self.weight_hh = weight_of((hidden_size, width), hidden_size)
        self.bias_ih, self.bias_hh = (
            weight_of((width,), hidden_size) if bias else None for _ in range(2)
        )

    def forward(self, x: ArrayLike, state: ArrayLike | None = None) -> State:
        """Make one step.

        Parameters
        ----------
        x
            Of shape (batch, input_size). An array is converted to float32.
        state
            h, or for an LSTM the pair (h, c), each of shape (batch, hidden_size). By default zeros.

        Returns
        -------
        Tensor or tuple
            The next state, in the same form.
        """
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


class GRUCell(_Cell[Tensor]):
    """One step of a gated recurrent unit. Its state is one tensor, h.

    The columns of `weight_ih` and `weight_hh` are those of the reset gate, the update gate and the
    candidate, in that order.

    Parameters
    ----------
    input_size, hidden_size
        The numbers of features of the input and of the state.
    bias
        Whether it has `bias_ih` and `bias_hh`.
    """

    _gates = 3

    def _next(self, projected: Tensor, state: Tensor) -> Tensor:
        given = arrays.split(projected, 3, axis=-1)
        own = arrays.split(linear(state, self.weight_hh, self.bias_hh), 3, axis=-1)
        reset, update = ops.sigmoid(given[0] + own[0]), ops.sigmoid(given[1] + own[1])
        candidate = ops.tanh(given[2] + reset * own[2])
        return candidate + update * (state - candidate)


class LSTMCell(_Cell[tuple[Tensor, Tensor]]):
    """One step of a long short-term memory. Its state is the pair (h, c).

    The columns of `weight_ih` and `weight_hh` are those of the input gate, the forget gate, the
    candidate and the output gate, in that order.

    Parameters
    ----------
    input_size, hidden_size
        The numbers of features of the input and of each part of the state.
    bias
        Whether it has `bias_ih` and `bias_hh`.
    """

    _gates = 4

    def _zeros(self, projected: Tensor) -> Any:
        return (super()._zeros(projected),) * 2

    def _next(self, projected: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        hidden, cell = _pair(state)
        gates = projected + linear(hidden, self.weight_hh, self.bias_hh)
        input_gate, forget_gate, candidate, output_gate = arrays.split(gates, 4, axis=-1)
        cell = ops.sigmoid(forget_gate) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
        return ops.sigmoid(output_gate) * ops.tanh(cell), cell


class _Recurrent(Module, Generic[State]):
    _cell: type[_Cell[State]]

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

    def forward(
        self, x: ArrayLike, state: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> tuple[Tensor, State]:
        """Run over whole sequences.

        Parameters
        ----------
        x
            Of shape (batch, time, input_size). An array is converted to float32.
        state
            The first state: h, or for an LSTM the pair (h, c), each of shape (layers * directions,
            batch, hidden_size). By default zeros.
        lengths
            An integer for each row. Past it, the row's state stays and its outputs are 0. The
            padding there has no effect on any gradient, even if it is NaN.

        Returns
        -------
        outputs
            The last layer's h at each time, of shape (batch, time, directions * hidden_size).
        state
            The last state, in the form of the first.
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


class GRU(_Recurrent[Tensor]):
    """Layers of `GRUCell`s that run over sequences. The state is one tensor, h.

    It takes (batch, time, input_size), and gives the outputs at every time and the last state. The
    state's first axis is that of the layers, even if there is only one.

    Parameters
    ----------
    input_size, hidden_size
        The numbers of features of the input and of the state.
    num_layers
        How many are stacked. Each reads the outputs of the one before.
    bias
        Whether the cells have biases.
    bidirectional
        Whether each layer has a second cell, which runs backwards. Its outputs follow the first's
        along the last axis.

    Examples
    --------
    >>> outputs, h = tp.nn.GRU(3, 8)(tp.ones((2, 10, 3), "float32"))
    >>> outputs.shape, h.shape
    ((2, 10, 8), (1, 2, 8))
    """

    _cell = GRUCell


class LSTM(_Recurrent[tuple[Tensor, Tensor]]):
    """Layers of `LSTMCell`s that run over sequences. The state is the pair (h, c).

    Parameters
    ----------
    input_size, hidden_size, num_layers, bias, bidirectional
        As for `GRU`.

    Examples
    --------
    >>> outputs, (h, c) = tp.nn.LSTM(3, 8)(tp.ones((2, 10, 3), "float32"))
    >>> outputs.shape, h.shape
    ((2, 10, 8), (1, 2, 8))
    """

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
    cell: _Cell[State], x: Tensor, start: Any, is_real: Tensor | None, reverse: bool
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
