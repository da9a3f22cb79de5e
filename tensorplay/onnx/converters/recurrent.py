"""RNN, GRU and LSTM, each a scan over time for each direction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorplay import arrays
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import counted
from tensorplay.onnx.converters.elementwise import FUNCTIONS
from tensorplay.onnx.errors import UnsupportedError
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops

Activation = Callable[[Tensor], Tensor]

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# How many of alpha and beta each activation takes.
_PARAMETER_COUNTS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}
_FUNCTIONS: dict[str, Any] = {
    **FUNCTIONS,
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * ops.tanh(beta * x),
}


@dataclass(frozen=True)
class _Cell:
    """One direction's weights for its state. Each step gets its input's share of the gates."""

    node: Operation
    weights: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]

    def gate(self, position: int, x: Tensor) -> Tensor:
        bound = self.node.attrs.get("clip")
        return self.activations[position](x if bound is None else arrays.clip(x, -bound, bound))


def _rnn_step(cell: _Cell, fed: Tensor, hidden: Tensor) -> list[Tensor]:
    return [cell.gate(0, fed + hidden @ cell.weights.mT + cell.bias)]


def _gru_step(cell: _Cell, fed: Tensor, hidden: Tensor) -> list[Tensor]:
    inputs, weights, biases = (
        arrays.split(x, 3, axis) for x, axis in [(fed, 1), (cell.weights, 0), (cell.bias, 0)]
    )
    update, reset = (cell.gate(0, inputs[i] + hidden @ weights[i].mT + biases[i]) for i in (0, 1))
    if cell.node.attrs["linear_before_reset"]:
        recalled = reset * (hidden @ weights[2].mT + biases[2])
    else:
        recalled = (reset * hidden) @ weights[2].mT + biases[2]
    return [(1 - update) * cell.gate(1, inputs[2] + recalled) + update * hidden]


def _lstm_step(cell: _Cell, fed: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    gates = arrays.split(fed + hidden @ cell.weights.mT + cell.bias, 4, axis=1)

    def opening(position: int, state: Tensor) -> Tensor:
        if cell.peepholes is None:
            return cell.gate(0, gates[position])
        return cell.gate(0, gates[position] + arrays.split(cell.peepholes, 3)[position] * state)

    admitted = opening(0, memory)
    kept = 1 - admitted if cell.node.attrs["input_forget"] else opening(2, memory)
    memory = kept * memory + admitted * cell.gate(1, gates[3])
    return [opening(1, memory) * cell.activations[2](memory), memory]


_STEPS: dict[str, Any] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


def _activations(node: Operation, directions: int) -> Iterator[Activation]:
    defaults = _DEFAULTS[node.op_type] * directions
    names = (node.attrs.get("activations") or defaults)[: len(defaults)]
    given = {key: list(node.attrs.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    spellings = {name.lower(): name for name in _PARAMETER_COUNTS}
    for written in counted(names, len(defaults), "activations"):
        if (name := spellings.get(written.lower())) is None:
            raise UnsupportedError(f"there is no activation {written!r}")
        keys = ("alpha", "beta")[: _PARAMETER_COUNTS[name]]
        yield partial(_FUNCTIONS[name], **{key: given[key].pop(0) for key in keys if given[key]})


def _run(
    cell: _Cell, fed: Tensor, starts: list[Tensor], lengths: Tensor | None, reverse: bool
) -> list[Tensor]:
    """Every hidden state, and then the last states. Past a sequence's end they give zeros."""

    def step(states: list[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        following = _STEPS[cell.node.op_type](cell, row[0], *states)
        if lengths is None:
            return following, following[0]
        is_live = (row[1] < lengths)[:, None]
        pairs = zip(following, states, strict=True)
        return [ops.where(is_live, *pair) for pair in pairs], ops.where(is_live, following[0], 0)

    times = ops.iota(shape=(ops.size_of(fed, 0),))
    last, every = arrays.scan(step, starts, [fed, times], reverse=reverse)
    return [every, *(x if lengths is None else ops.where(lengths[:, None] > 0, x, 0) for x in last)]


@converts(*_STEPS)
def _recurrent(node: Operation, x: Tensor, weights: Tensor, recurrence: Tensor, *rest: Any) -> Any:
    biases, lengths, *starts, peepholes = (*rest, *[None] * 5)[:5]
    starts = starts[: 1 + (node.op_type == "LSTM")]
    if is_batch_first := node.attrs.get("layout"):
        x = arrays.swapaxes(x, 0, 1)
        starts = [None if start is None else arrays.swapaxes(start, 0, 1) for start in starts]
    directions = _DIRECTIONS[node.option("direction", _DIRECTIONS)]
    activations, runs = list(_activations(node, len(directions))), []
    zeros = arrays.zeros((ops.size_of(x, 1), ops.size_of(recurrence, 2)), x.dtype)
    for i, reverse in enumerate(directions):
        bias = arrays.zeros(2 * ops.size_of(weights, 1), x.dtype) if biases is None else biases[i]
        input_bias, state_bias = arrays.split(bias, 2)
        own = activations[i * len(_DEFAULTS[node.op_type]) :]
        cell = _Cell(
            node, recurrence[i], state_bias, None if peepholes is None else peepholes[i], own
        )
        first = [zeros if start is None else start[i] for start in starts]
        runs.append(_run(cell, x @ weights[i].mT + input_bias, first, lengths, reverse))
    outputs = [arrays.stack(parts, axis=-3) for parts in zip(*runs, strict=True)]
    return [arrays.moveaxis(y, -2, 0) for y in outputs] if is_batch_first else outputs
