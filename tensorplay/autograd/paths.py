"""Which way derivatives can travel through a graph."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.op import NoGradient
from tensorplay.registry.table import effective_gradient, op_of


def is_blocked(node: Node) -> bool:
    """Whether the node contributes nothing to any derivative."""
    return node.no_grad or isinstance(effective_gradient(op_of(node)), NoGradient)


def operands(node: Node) -> Sequence[Tensor]:
    """The inputs that the node is a function of, as derivatives see it."""
    if node.op == ops.CUSTOM_GRADIENT:
        inputs = ops.custom_inputs(node)
        return [*inputs.arguments, *inputs.closed_over]
    return node.inputs


def depending_on(
    xs: Iterable[Tensor], nodes: Iterable[Node], stops: Collection[Tensor] = ()
) -> set[Tensor]:
    """The floating tensors among `xs`, and those that `nodes` compute differentiably from them."""
    varying = {x for x in xs if is_inexact(x.dtype)}
    for node in nodes:
        if not varying.isdisjoint(operands(node)) and not is_blocked(node):
            varying.update(y for y in node.outputs if is_inexact(y.dtype) and y not in stops)
    return varying


def leading_to(ys: Iterable[Tensor], nodes: Sequence[Node]) -> set[Tensor]:
    """The floating tensors among `ys`, and those that `nodes` compute them differentiably from."""
    useful = {y for y in ys if is_inexact(y.dtype)}
    for node in reversed(nodes):
        if not useful.isdisjoint(node.outputs) and not is_blocked(node):
            useful.update(x for x in operands(node) if is_inexact(x.dtype))
    return useful


def input_places(loop: Node) -> list[int]:
    """Where the parameters and then the captures of a loop's body are among the loop's inputs.

    A bound and sizes lie between them.
    """
    (body,), count = loop.subgraphs, len(loop.inputs)
    return [*range(len(body.parameters)), *range(count - len(body.captures), count)]


@dataclass(frozen=True)
class Activity:
    """The parts of a loop that lie between the xs and the ys, as positions."""

    # Among the body's inputs, which are its parameters and then its captures.
    carries: list[int]
    sequences: list[int]
    captures: list[int]
    # Among its results.
    outputs: list[int]


def activity(body: Subgraph, count: int, wanted: list[bool], used: list[bool]) -> Activity:
    """From which of a body's inputs vary, and which of its results are used."""
    inputs = [*body.parameters, *body.captures]
    # For each input, the results that depend on it. A carry's result is its input a trip later.
    reach = []
    for x in inputs:
        varying = depending_on([x], body.nodes)
        reach.append({i for i, result in enumerate(body.results) if result in varying})

    varying_inputs = {i for i, is_wanted in enumerate(wanted) if is_wanted}
    while more := {r for i in varying_inputs for r in reach[i] if r < count} - varying_inputs:
        varying_inputs |= more
    useful = {i for i, is_used in enumerate(used) if is_used}
    while more := {i for i in range(count) if reach[i] & useful} - useful:
        useful |= more

    reached = {result for i in varying_inputs for result in reach[i]}
    between = [i for i in sorted(varying_inputs) if i >= count and reach[i] & useful]
    return Activity(
        carries=[i for i in range(count) if i in varying_inputs and i in useful],
        sequences=[i for i in between if i < len(body.parameters)],
        captures=[i for i in between if i >= len(body.parameters)],
        outputs=[i for i in sorted(useful & reached) if i >= count],
    )
