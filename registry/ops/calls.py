"""Ops that leave values as they are, and change how their derivatives are found."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import ArgumentError, GradientNotRegisteredError, StateError
from tensorplay.graph.node import CUSTOM_GRADIENT as CUSTOM_GRADIENT
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import call_in_place
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.parameters import COUNTS, FUNCTION, TEXT
from tensorplay.registry.promotion import keep_storage
from tensorplay.registry.request import current_request

BARRIER = "barrier"
CHECKPOINT = "checkpoint"

# Its one body has no parameters. The sweep builds that again instead of reading its values.
built_in(CHECKPOINT, Kind.CALL, operands="", infer=lambda results: tuple(results))

# `barrier(x, *others)` is x. What reads it waits for the others, and is not merged with what reads
# x itself.
barrier: Builder = built_in(
    BARRIER,
    Kind.MOVEMENT,
    operands="x *others",
    compute=lambda x, *others: x,
    infer=lambda x, *others: x,
    gradient=lambda node, grad: [grad, *[None] * (len(node.inputs) - 1)],
    samples=lambda draw: [sample(draw(*shape), draw(2) * 2) for shape in [(2, 3), (), (0, 3)]],
)


class Backward(NamedTuple):
    """A custom gradient, traced."""

    # Its parameters are the node's inputs, and then a gradient for each floating output.
    body: Subgraph
    # The input that each of its results is for.
    positions: tuple[int, ...]


def gradient_specs(tensors: Iterable[Tensor | TensorSpec]) -> list[TensorSpec]:
    """The shape and type of each floating tensor's gradient."""
    return [TensorSpec(x.shape, widened(x.dtype)) for x in tensors if is_inexact(x.dtype)]


class UnsavedGradientError(GradientNotRegisteredError):
    """A loaded graph lacks a custom gradient."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"the custom gradient is not in the file that the graph came from: {reason}"
        )
        self.reason = reason


class CustomInputs(NamedTuple):
    """The inputs of a custom_gradient node, by role."""

    # What the function computed, which the node passes on.
    values: Sequence[Tensor]
    arguments: Sequence[Tensor]
    # The other tensors that the values depend on differentiably.
    closed_over: Sequence[Tensor]
    # All else that the gradient may read. Being inputs, they follow the node when it is copied.
    saved: Sequence[Tensor]


def custom_inputs(node: Node) -> CustomInputs:
    """The node's inputs, split at its attribute `ends`."""
    ends = node.attrs["ends"]
    bounds = zip((0, *ends), (*ends, None), strict=True)
    return CustomInputs(*(node.inputs[start:end] for start, end in bounds))


def _custom_gradient(node: Node, *grads: Tensor | None) -> list[Tensor | None]:
    count, first_closed, first_saved = node.attrs["ends"]
    for position in range(first_closed, first_saved):
        if current_request.get().wanted_inputs[position]:
            x = node.inputs[position]
            raise ArgumentError(
                f"{node.attrs['function']} has a custom gradient and closes over {x.name!r} "
                f"(built at {x.node.source}), for which it gives none; pass that as a positional "
                "argument, or wrap it in tp.stop_gradient"
            )
    body, positions = node.attrs["backward"]()
    # A saved result stands for the node's output, so that higher orders use the custom rule too.
    arguments = [*node.outputs, *node.inputs[count:], *(g for g in grads if g is not None)]
    found = dict(zip(positions, call_in_place(body, arguments), strict=True))
    return list(map(found.get, range(len(node.inputs))))


def _values(*inputs: Any, ends: Sequence[int], **_: Any) -> tuple[Any, ...]:
    return inputs[: ends[0]]


# `backward()` gives its `Backward`. `function` and `defined_at` say whose gradient that is.
built_in(
    CUSTOM_GRADIENT,
    Kind.OPAQUE,
    operands="*inputs",
    attrs={"ends": COUNTS, "backward": FUNCTION, "function": TEXT, "defined_at": TEXT},
    infer=_values,
    expand=_values,
    promote=keep_storage,
    gradient=_custom_gradient,
)


def _refuse(node: Node, grad: Tensor) -> list[Tensor]:
    raise StateError(
        f"{node.attrs['function']} is marked once_differentiable, so its result cannot be "
        "differentiated; write it in differentiable ops and remove the mark"
    )


# `differentiated_once(x, *others)` is x, which cannot be differentiated in any of the inputs.
differentiated_once: Builder = built_in(
    "differentiated_once",
    Kind.OPAQUE,
    operands="x *others",
    attrs={"function": TEXT},
    infer=lambda x, *others, function: x,
    expand=lambda x, *others, function: x,
    promote=keep_storage,
    gradient=_refuse,
)
