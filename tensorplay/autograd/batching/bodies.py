"""How a node that holds bodies takes in an axis of rows, and how any node can, by a loop."""

from collections.abc import Collection, Sequence

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.arrays.manipulation import swapaxes
from tensorplay.autograd.batching.rows import Rows, is_batched, with_rows
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import call, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops


def row_by_row(rows: Rows) -> Sequence[Tensor]:
    """The node itself, in a scan over the rows."""
    batched = {old: new for old, new in rows.outer.items() if is_batched(new, old)}

    def one_row(*parameters: Tensor) -> Sequence[Tensor]:
        outer = rows.outer | dict(zip(batched, parameters, strict=True))
        return copy_node(rows.node, [outer[x] for x in rows.node.inputs])

    sequences = list(batched.values())
    return loop(trace(one_row, row_specs(sequences)), [], sequences, rows.size)[1]


def batch_bodies(rows: Rows) -> Sequence[Tensor] | None:
    """The node with batched bodies, or None if the rows would take different ways through it."""
    if rows.node.op == ops.CHECKPOINT:
        return ops.control_node(
            ops.CHECKPOINT, [], [_batched(rows, rows.node.subgraphs[0], [], ())]
        )
    return _cond(rows) if rows.node.op == ops.COND else _loop(rows)


def _batched(
    rows: Rows, body: Subgraph, specs: Sequence[TensorSpec], repeated: Collection[int]
) -> Subgraph:
    """The body for parameters like `specs`. The results at `repeated` have rows in any case."""

    def build(*parameters: Tensor) -> list[Tensor]:
        pairs = zip(call(body, parameters, rows.outer, rows.rebuild), body.results, strict=True)
        return [
            with_rows(*pair, rows.size) if i in repeated else pair[0]
            for i, pair in enumerate(pairs)
        ]

    return trace(build, specs)


def _with_batched_results(new: Subgraph, old: Subgraph) -> set[int]:
    return {
        i for i, pair in enumerate(zip(new.results, old.results, strict=True)) if is_batched(*pair)
    }


def _cond(rows: Rows) -> Sequence[Tensor] | None:
    if rows.is_batched(0):
        return None
    bodies = [_batched(rows, body, [], ()) for body in rows.node.subgraphs]
    first, second = map(_with_batched_results, bodies, rows.node.subgraphs)
    if first != second:
        bodies = [_batched(rows, body, [], first | second) for body in rows.node.subgraphs]
    return ops.control_node(ops.COND, rows.operands, bodies)


def _loop(rows: Rows) -> Sequence[Tensor] | None:
    node, (body,), count = rows.node, rows.node.subgraphs, rows.node.attrs["carries"]
    if node.attrs.get("bounded") and rows.is_batched(-1):
        return None
    # A scan runs along the first axis, so there the rows come second.
    others = [
        swapaxes(x, 0, 1) if rows.is_batched(i) else x
        for i, x in enumerate(rows.operands)
        if i >= count
    ]
    row = row_specs(others[: len(body.parameters) - count])
    carried = set(filter(rows.is_batched, range(count)))
    while not (node.op == ops.WHILE_LOOP and ops.GOES_ON in carried):
        starts = [rows.whole(i) if i in carried else rows.operands[i] for i in range(count)]
        batched = _batched(rows, body, [*(start.spec for start in starts), *row], carried)
        results = _with_batched_results(batched, body)
        if more := {i for i in results if i < count} - carried:
            carried |= more
            continue
        outputs = ops.control_node(node.op, [*starts, *others], [batched], **rows.attrs)
        return [
            swapaxes(y, 0, 1) if i >= count and i in results else y for i, y in enumerate(outputs)
        ]
    return None
