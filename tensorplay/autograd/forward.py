"""Forward mode: visit nodes from the first to the last, and give each output its tangent."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.autograd.checkpoint import checkpoint
from tensorplay.autograd.cotangent import Cotangent, either, or_zeros, values_of
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import one_for_each, tensor_list
from tensorplay.autograd.infinities import saturated_nodes, saturation
from tensorplay.autograd.norm_squares import NormSquares
from tensorplay.autograd.paths import (
    Activity,
    activity,
    depending_on,
    input_places,
    is_blocked,
    leading_to,
)
from tensorplay.autograd.sweep import copies_of, scope_for
from tensorplay.autograd.transposition import Tangents, transposed
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.attributes import symbolic_attrs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import Kind
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of


@differentiates
def jvp(ys: Tensor | Iterable[Tensor], xs: Tensor | Iterable[Tensor], tangents: Any) -> list[Any]:
    """How fast each y changes as the xs move along `tangents`, in forward mode.

    There is a tangent for each x, of its shape. A y that depends on no x gets zeros.
    """
    outputs, inputs = tensor_list(ys, "ys"), tensor_list(xs, "xs")
    pairs = zip(inputs, one_for_each(tangents, inputs, "tangents", "xs"), strict=True)
    seeds = [(x, Cotangent(tangent_for(x, given))) for x, given in pairs if given is not None]
    return or_zeros(values_of(push_forward(seeds, outputs)), outputs)


def tangent_for(x: Tensor, given: Any) -> Tensor:
    """A user's direction for `x`, in its shape and type."""
    if not is_inexact(x.dtype):
        raise ArgumentTypeError(f"{x.name!r} is {x.dtype}, and only floating tensors have tangents")
    return ops.shaped_like(converted(given, x.dtype), x, f"the tangent for {x.name!r}")


def push_forward(seeds: Sequence[tuple[Tensor, Cotangent]], ys: Sequence[Tensor]) -> Tangents:
    """The tangent of each y, or None if no seed reaches it."""
    tangents: dict[Tensor, Cotangent] = {}

    def add(tensor: Tensor, term: Cotangent) -> None:
        if other := tangents.get(tensor):
            term = Cotangent(other.value + term.value, either([other.mask, term.mask]))
        tangents[tensor] = term

    for x, seed in seeds:
        add(x, seed)
    nodes = ancestors(ys, since=min((x.node.serial for x in tangents), default=0)) if seeds else []
    useful, saturated = leading_to(ys, nodes), saturated_nodes(ys, nodes)
    squares = NormSquares(nodes, depending_on(tangents, nodes))
    for node in nodes:
        used = [y in useful for y in node.outputs]
        incoming = [tangents.get(x) for x in node.inputs]
        if any(used) and any(incoming) and not is_blocked(node):
            with scope_for(node, "tangents"), saturation(node in saturated):
                found = list(zip(node.outputs, _push(node, incoming, used), strict=True))
                if node in squares:
                    found.append((node.outputs[0], _of_correction(node, squares, tangents)))
                for y, tangent in found:
                    if tangent is not None:
                        add(y, tangent)
    return [tangents.get(y) for y in ys]


def _of_correction(
    node: Node, squares: NormSquares, tangents: dict[Tensor, Cotangent]
) -> Cotangent | None:
    value, copies = squares.correction(node)
    seeds = [(copy, tangents[x]) for x, copy in copies.items() if x in tangents]
    return push_forward(seeds, [value])[0]


def _push(node: Node, tangents: Tangents, used: list[bool]) -> Tangents:
    op = op_of(node)
    if op.kind is Kind.STRUCTURED and has_built_in_rule(node.op):
        found = (_through_cond if node.op == ops.COND else _through_loop)(node, tangents, used)
        return [Cotangent(found[i]) if i in found else None for i in range(len(used))]
    if effective_gradient(op_of(node)) is None and op.is_composite:
        through = checkpoint(_through_expansion) if op.kind is Kind.CALL else _through_expansion
        return through(node, tangents, used)
    return transposed(node, tangents, used)


def _through_expansion(node: Node, tangents: Tangents, used: list[bool]) -> Tangents:
    inputs = copies_of(node.inputs)
    outputs = expand_node(node, inputs)
    seeds = [(x, tangent) for x, tangent in zip(inputs, tangents, strict=True) if tangent]
    found = iter(push_forward(seeds, [y for i, y in enumerate(outputs) if used[i]]))
    return [next(found) if is_used else None for is_used in used]


def _in_body(seeds: Iterable[tuple[Tensor, Tensor | None]], ys: Sequence[Tensor]) -> list[Tensor]:
    with changed_scope(gradient_of=None, prefix=""):
        present = [(x, Cotangent(tangent)) for x, tangent in seeds if tangent is not None]
        return or_zeros(values_of(push_forward(present, ys)), ys)


def _through_cond(node: Node, tangents: Tangents, used: list[bool]) -> dict[int, Tensor]:
    predicate, *captured = node.inputs
    xs = [x for x, tangent in zip(node.inputs, tangents, strict=True) if tangent]
    varying = set().union(*(depending_on(xs, body.nodes) for body in node.subgraphs))
    active = [
        i
        for i in range(len(used))
        if used[i] and any(b.results[i] in varying for b in node.subgraphs)
    ]

    def forward(body: Subgraph) -> list[Tensor]:
        copies = copies_of(captured)
        results = call(body, [], dict(zip(captured, copies, strict=True)))
        seeds = zip(copies, values_of(tangents[1:]), strict=True)
        return _in_body(seeds, [results[i] for i in active])

    if not active:
        return {}
    bodies = [trace(partial(forward, body), []) for body in node.subgraphs]
    return dict(zip(active, ops.control_node(ops.COND, [predicate], bodies), strict=True))


def _through_loop(node: Node, tangents: Tangents, used: list[bool]) -> dict[int, Tensor]:
    """The same loop, with a tangent beside each carry, sequence and output that has one."""
    (body,), attrs, places = node.subgraphs, symbolic_attrs(node), input_places(node)
    count, inputs = attrs["carries"], [node.inputs[place] for place in places]
    given = values_of(tangents[place] for place in places)
    active = activity(body, count, [tangent is not None for tangent in given], used)
    if not (active.carries or active.outputs):
        return {}

    def tangents_at(positions: list[int]) -> list[Tensor]:
        return or_zeros([given[i] for i in positions], [inputs[i] for i in positions])

    starts = [*inputs[:count], *tangents_at(active.carries)]
    rows = [*inputs[count : len(body.parameters)], *tangents_at(active.sequences)]
    step = _forward_step(body, count, inputs, tangents_at(active.captures), active)
    forward = trace(step, [*(start.spec for start in starts), *row_specs(rows)])
    if node.op == ops.WHILE_LOOP:
        last = ops.control_node(node.op, starts, [forward], **attrs | {"carries": len(starts)})
        return dict(zip(active.carries, last[count:], strict=True))
    bound = node.inputs[len(body.parameters) :][: attrs["bounded"]]
    carried, stacked = loop(forward, starts, rows, attrs["length"][0], attrs["reverse"], bound)
    return dict(zip([*active.carries, *active.outputs], [*carried[count:], *stacked], strict=True))


def _forward_step(
    body: Subgraph, count: int, inputs: list[Tensor], of_captures: list[Tensor], active: Activity
) -> Callable[..., list[Tensor]]:
    def step(*arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        parameters = [next(remaining) for _ in range(count)]
        of_carries = [next(remaining) for _ in active.carries]
        parameters += [next(remaining) for _ in body.parameters[count:]]
        copies = copies_of(inputs[len(parameters) :])
        results = call(body, parameters, dict(zip(body.captures, copies, strict=True)))
        own = [*parameters, *copies]
        xs = [own[i] for i in (*active.carries, *active.sequences, *active.captures)]
        seeds = zip(xs, [*of_carries, *remaining, *of_captures], strict=True)
        ys = [results[i] for i in (*active.carries, *active.outputs)]
        return [*results[:count], *_in_body(seeds, ys)]

    return step
