"""Batching rules for nodes with bodies, and the fallback for any node: a loop over the rows."""

from collections.abc import Collection, Container, Iterable, Sequence

from tensorplay.arrays.manipulation import swapaxes
from tensorplay.autograd.batching.rows import Rows, is_batched, with_rows
from tensorplay.autograd.batching.rules import propagating_operands
from tensorplay.autograd.paths import Edge, reachable
from tensorplay.graph.node import PARAMETER, Subgraph
from tensorplay.graph.subgraphs import call, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry import ops
from tensorplay.registry.needs import Needs
from tensorplay.registry.views import (
    Carry,
    Cond,
    Loop,
    Scan,
    WhileLoop,
    build_cond,
    build_scan,
    control_node,
    loop_view,
    trace_step,
)


def row_by_row(rows: Rows) -> Sequence[Tensor]:
    """The node itself, in a scan over the rows."""
    batched = {old: new for old, new in rows.outer.items() if is_batched(new, old)}

    def one_row(_: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        outer = rows.outer | dict(zip(batched, row, strict=True))
        return [], list(copy_node(rows.node, [outer[x] for x in rows.node.inputs]))

    sequences = list(batched.values())
    scan = build_scan(trace_step(one_row, [], sequences), [], sequences, rows.size)
    return [stack.output for stack in scan.own_stacks]


def batch_bodies(rows: Rows) -> Sequence[Tensor] | None:
    """The node with batched bodies, or None if the rows would take different ways through it."""
    if rows.node.op == ops.CHECKPOINT:
        return control_node(ops.CHECKPOINT, [], [_batched(rows, rows.node.subgraphs[0])])
    if rows.node.op == ops.COND:
        return _cond(rows, Cond(rows.node))
    return _loop(rows, loop_view(rows.node))


def _batched(rows: Rows, body: Subgraph, repeated: Collection[int] = ()) -> Subgraph:
    """A body without parameters, batched. The results at `repeated` have rows in any case."""

    def build() -> list[Tensor]:
        pairs = zip(call(body, [], rows.outer, rows.rebuild), body.results, strict=True)
        return [
            with_rows(*pair, rows.size) if i in repeated else pair[0]
            for i, pair in enumerate(pairs)
        ]

    return trace(build, [])


def _with_batched_results(new: Subgraph, old: Subgraph) -> set[int]:
    return {
        i for i, pair in enumerate(zip(new.results, old.results, strict=True)) if is_batched(*pair)
    }


def _cond(rows: Rows, cond: Cond) -> Sequence[Tensor] | None:
    if _differs(rows, cond.predicate):
        return None
    branches = [_batched(rows, body) for body in cond.branches]
    first, second = map(_with_batched_results, branches, cond.branches)
    if first != second:
        branches = [_batched(rows, body, first | second) for body in cond.branches]
    return build_cond(rows.outer[cond.predicate], *branches)


def _loop(rows: Rows, loop: Loop) -> Sequence[Tensor] | None:
    if isinstance(loop, Scan) and loop.bound is not None and _differs(rows, loop.bound):
        return None
    # A scan runs along the first axis, so there the rows come second.
    sequences = [
        swapaxes(rows.outer[x], 0, 1) if _differs(rows, x) else rows.outer[x]
        for x in (sequence.source for sequence in loop.sequences)
    ]
    # A carry has rows from the start if any iteration gives it some. Tracing tells which do, but
    # only one iteration ahead; so those that data flow shows to be batched are taken at once.
    edges = _batching_edges(loop)
    batched = [x for x, old in loop.by_body_input(rows.node.inputs).items() if _differs(rows, old)]
    while True:
        reached = reachable(batched, edges)
        carried = {carry for carry in loop.carries if carry.parameter in reached}
        if isinstance(loop, WhileLoop) and loop.condition in carried:
            return None
        body, initial, missed = _batched_step(rows, loop, carried, sequences)
        if not missed:
            break
        batched += [carry.parameter for carry in missed]

    new = loop.with_body(body, initial, sequences, rows.outer)
    outputs = {
        old.output: carry.output for old, carry in zip(loop.carries, new.carries, strict=True)
    }
    for old, stack in zip(loop.stacks, new.stacks, strict=True):
        y = stack.output
        outputs[old.output] = swapaxes(y, 0, 1) if is_batched(y, old.output) else y
    return [outputs[y] for y in rows.node.outputs]


def _batched_step(
    rows: Rows, loop: Loop, carried: Container[Carry], sequences: Sequence[Tensor]
) -> tuple[Subgraph, list[Tensor], list[Carry]]:
    """The body and initial carries if `carried` have rows, and the other carries that get some."""
    missed: list[Carry] = []

    def fitted(carry: Carry, new: Tensor, old: Tensor) -> Tensor:
        return with_rows(new, old, rows.size) if carry in carried else new

    def step(given: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = loop.call_body(given, row, rows.outer, rows.rebuild)
        missed.extend(
            c for c in loop.carries if c not in carried and is_batched(results[c.next], c.next)
        )
        following = [fitted(carry, results[carry.next], carry.next) for carry in loop.carries]
        return following, [results[stack.row] for stack in loop.own_stacks]

    initial = [fitted(carry, rows.outer[carry.initial], carry.initial) for carry in loop.carries]
    return trace_step(step, initial, sequences), initial, missed


def _batching_edges(loop: Loop) -> list[Edge]:
    """Edges through a loop's body along which an axis of rows is sure to travel."""
    needs, captures = Needs(), set(loop.captures)
    edges: list[Edge] = [(carry.next, carry.parameter) for carry in loop.carries]

    def sources(y: Tensor) -> Iterable[Tensor]:
        if y in captures:
            return ()
        is_plain = not (y.node.subgraphs or y.node.op in (PARAMETER, ops.CUSTOM_GRADIENT))
        return propagating_operands(y.node) if is_plain else needs(y)

    for y in post_order([carry.next for carry in loop.carries], sources):
        edges += [(x, y) for x in sources(y)]
    return edges


def _differs(rows: Rows, x: Tensor) -> bool:
    """Whether an input of the node differs from row to row."""
    return is_batched(rows.outer[x], x)
