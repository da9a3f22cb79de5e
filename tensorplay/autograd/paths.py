"""Which way derivatives can travel through a graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry import ops
from tensorplay.registry.op import BUILT_IN, NoGradient
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of
from tensorplay.registry.views import Carry, Loop, ScannedInput, Stack

# A step in a data-flow graph. Nodes are vertices too, so that one with many inputs and many outputs
# takes an edge for each, and not for each pair.
Edge = tuple[Tensor | Node, Tensor | Node]


def is_blocked(node: Node) -> bool:
    """Whether the node contributes nothing to any derivative."""
    return node.no_grad or isinstance(effective_gradient(op_of(node)), NoGradient)


def has_exact_rule(node: Node) -> bool:
    """Whether the node's gradient rule is the library's own, and so is its true derivative."""
    is_own = node.op != ops.CUSTOM_GRADIENT or node.attrs["defined_at"] == BUILT_IN
    return is_own and has_built_in_rule(node.op)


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


def reachable(roots: Iterable[Tensor | Node], edges: Iterable[Edge]) -> set[Tensor | Node]:
    """The roots, and all that the edges lead to from them. The edges may form cycles."""
    successors: dict[Tensor | Node, list[Tensor | Node]] = defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
    return set(post_order(roots, successors.__getitem__))


@dataclass(frozen=True)
class Activity:
    """The parts of a loop that depend on a varying input and lead to a used output."""

    carries: list[Carry]
    sequences: list[ScannedInput]
    captures: list[Tensor]
    stacks: list[Stack]


def activity(loop: Loop, varies: Sequence[bool], is_used: Sequence[bool]) -> Activity:
    """Activity analysis, from a flag for each input of the loop's node and for each output.

    It searches the body once in each direction, so its time is linear in the body's size.
    """
    edges = _differentiable_edges(loop)
    varying = reachable([x for x, flag in loop.by_body_input(varies).items() if flag], edges)
    used = [y for y, flag in zip(loop.body.results, is_used, strict=True) if flag]
    useful = reachable(used, [(target, source) for source, target in edges])
    active = varying & useful
    return Activity(
        carries=[
            carry
            for carry in loop.carries
            if carry.parameter in varying
            and (carry.parameter in useful or is_used[carry.output.position])
        ],
        sequences=[sequence for sequence in loop.sequences if sequence.parameter in active],
        captures=[x for x in loop.captures if x in active],
        stacks=[s for s in loop.stacks if s.row in varying and is_used[s.output.position]],
    )


def _differentiable_edges(loop: Loop) -> list[Edge]:
    """The paths through a loop's body, and from each iteration to the next."""
    edges: list[Edge] = [(c.next, c.parameter) for c in loop.carries if is_inexact(c.next.dtype)]
    for node in loop.body.nodes:
        if not is_blocked(node):
            edges += [(x, node) for x in operands(node) if is_inexact(x.dtype)]
            edges += [(node, y) for y in node.outputs if is_inexact(y.dtype)]
    return edges
