"""Forward mode: visit nodes from the first to the last, and give each output its tangent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorplay.arrays.arguments import converted
from tensorplay.autograd.checkpoint import checkpoint
from tensorplay.autograd.cotangent import Cotangent, either, or_zeros, values_of
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import ForEach, Tensors, one_for_each, tensor_list
from tensorplay.autograd.infinities import saturated_nodes, saturation
from tensorplay.autograd.iterative_rules import Tangents
from tensorplay.autograd.norm_squares import NormSquares
from tensorplay.autograd.patches import in_loop
from tensorplay.autograd.paths import Activity, activity, depending_on, is_blocked, leading_to
from tensorplay.autograd.sweep import after_prints, copies_of, scope_for
from tensorplay.autograd.transposition import transposed
from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import Kind
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of
from tensorplay.registry.views import Cond, Loop, Step, build_cond, loop_view, trace_step


@differentiates
def jvp(ys: Tensors, xs: Tensors, tangents: ForEach) -> list[Tensor]:
    """How fast each y changes as the xs move in a direction, in forward mode.

    Parameters
    ----------
    ys, xs
        A tensor or several. The xs are floating or complex.
    tangents
        The direction: for each x an array or a tensor of its shape, or None to hold it still.

    Returns
    -------
    list
        The Jacobian times the tangents, for each y and in its shape. A y that depends on no x gets
        zeros.

    Examples
    --------
    >>> x = tp.constant([1.0, 2.0])
    >>> tp.jvp(x**2, x, np.array([1.0, 0.5]))[0].eval()
    array([2., 2.])
    """
    outputs, inputs = tensor_list(ys, "ys"), tensor_list(xs, "xs")
    pairs = zip(inputs, one_for_each(tangents, inputs, "tangents", "xs"), strict=True)
    seeds = [(x, Cotangent(tangent_for(x, given))) for x, given in pairs if given is not None]
    return or_zeros(values_of(push_forward(seeds, outputs)), outputs)


def tangent_for(x: Tensor, given: Any) -> Tensor:
    """A user's direction for `x`, in its shape and type."""
    if not is_inexact(x.dtype):
        raise ArgumentTypeError(f"{x.name!r} is {x.dtype}, and only floating tensors have tangents")
    return ops.shaped_like(converted(given, widened(x.dtype)), x, f"the tangent for {x.name!r}")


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
                pushed = after_prints(node, _push(node, incoming, used))
                found = list(zip(node.outputs, pushed, strict=True))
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
        if node.op == ops.COND:
            found = _through_cond(Cond(node), tangents, used)
        else:
            found = _through_loop(loop_view(node), tangents, used)
        return [Cotangent(found[y]) if y in found else None for y in node.outputs]
    if effective_gradient(op) is None and op.is_composite:
        through = checkpoint(_through_expansion) if op.kind is Kind.CALL else _through_expansion
        return through(node, tangents, used)
    return transposed(node, tangents, used)


def _through_expansion(node: Node, tangents: Tangents, used: list[bool]) -> Tangents:
    inputs = copies_of(node.inputs)
    outputs = expand_node(node, inputs, ops.recomputed)
    seeds = [(x, tangent) for x, tangent in zip(inputs, tangents, strict=True) if tangent]
    found = iter(push_forward(seeds, [y for i, y in enumerate(outputs) if used[i]]))
    return [next(found) if is_used else None for is_used in used]


def _in_body(seeds: Iterable[tuple[Tensor, Tensor | None]], ys: Sequence[Tensor]) -> list[Tensor]:
    with changed_scope(gradient_of=None, prefix=""):
        present = [(x, Cotangent(tangent)) for x, tangent in seeds if tangent is not None]
        return or_zeros(values_of(push_forward(present, ys)), ys)


def _through_cond(cond: Cond, tangents: Tangents, used: list[bool]) -> dict[Tensor, Tensor]:
    """The tangent of each output that has one, from a second branch on the same predicate.

    That starts with all of the first one's results, so that the compiler can drop the first.
    """
    given = cond.by_body_input(values_of(tangents))
    xs = [x for x in cond.captures if given[x] is not None]
    varying = set().union(*(depending_on(xs, body.nodes) for body in cond.branches))
    active = [
        y
        for y in cond.node.outputs
        if used[y.position] and any(body.results[y.position] in varying for body in cond.branches)
    ]
    if not active:
        return {}

    def forward(body: Subgraph) -> list[Tensor]:
        copies = dict(zip(cond.captures, copies_of(cond.captures), strict=True))
        results = call(body, [], copies, ops.recomputed)
        seeds = [(copies[x], given[x]) for x in xs]
        return [*results, *_in_body(seeds, [results[y.position] for y in active])]

    branches = [trace(partial(forward, body), []) for body in cond.branches]
    found = build_cond(cond.predicate, *branches)[len(cond.node.outputs) :]
    return dict(zip(active, found, strict=True))


def _through_loop(loop: Loop, tangents: Tangents, used: list[bool]) -> dict[Tensor, Tensor]:
    """The same loop, with a tangent beside each carry, sequence and stack that has one.

    It starts with all of the first loop's results, so that the compiler can drop that loop.
    """
    active = activity(loop, [tangent is not None for tangent in tangents], used)
    if not (active.carries or active.stacks):
        return {}
    given = loop.by_body_input(values_of(tangents))
    initial = [carry.initial for carry in loop.carries]
    initial += or_zeros(
        [given[carry.parameter] for carry in active.carries],
        [carry.initial for carry in active.carries],
    )
    sequences = [sequence.source for sequence in loop.sequences]
    sequences += or_zeros(
        [given[sequence.parameter] for sequence in active.sequences],
        [sequence.source for sequence in active.sequences],
    )
    with setting(in_loop, True):
        body = trace_step(_forward_step(loop, active, given), initial, sequences)
    forward = loop.with_body(body, initial, sequences)

    ys = [*(carry.output for carry in active.carries), *(stack.output for stack in active.stacks)]
    found = [carry.output for carry in forward.carries[len(loop.carries) :]]
    found += [stack.output for stack in forward.own_stacks[len(loop.own_stacks) :]]
    return dict(zip(ys, found, strict=True))


def _forward_step(loop: Loop, active: Activity, tangents: Mapping[Tensor, Tensor | None]) -> Step:
    """The body with tangents. Those of the captures are in `tangents`, and are captured in turn."""

    def step(given: Sequence[Tensor], rows: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        arguments = iter([*given, *rows])
        carries = {carry: next(arguments) for carry in loop.carries}
        seeds: list[tuple[Tensor, Tensor | None]] = []
        seeds += [(carries[carry], next(arguments)) for carry in active.carries]
        own_rows = {sequence: next(arguments) for sequence in loop.sequences}
        seeds += [(own_rows[sequence], next(arguments)) for sequence in active.sequences]
        copies = dict(zip(loop.captures, copies_of(loop.captures), strict=True))
        seeds += [(copies[x], tangents[x]) for x in active.captures]

        results = loop.call_body(
            list(carries.values()), list(own_rows.values()), copies, ops.recomputed
        )
        ys = [results[carry.next] for carry in active.carries]
        ys += [results[stack.row] for stack in active.stacks]
        found = iter(_in_body(seeds, ys))
        following = [results[carry.next] for carry in loop.carries]
        following += [next(found) for _ in active.carries]
        return following, [*(results[stack.row] for stack in loop.own_stacks), *found]

    return step
