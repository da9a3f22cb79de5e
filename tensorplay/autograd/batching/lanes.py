"""Branches and loops whose condition differs by row, with a row in each vector lane.

Every lane computes all of a body, and `where` keeps what its row wanted. So this is only for bodies
of scalar arithmetic, which cannot fail or hang, and through which `where`'s masks keep an unwanted
NaN out of the derivatives.
"""

from collections.abc import Callable, Iterable, Sequence

from tensorplay.autograd.batching.rows import Rows, is_batched, with_rows
from tensorplay.graph.node import PARAMETER, Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import Rebuild, call, call_in_place, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.attributes import Size
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import BUILT_IN, Kind
from tensorplay.registry.table import op_of
from tensorplay.registry.views import (
    Cond,
    WhileLoop,
    build_scan,
    build_while_loop,
    join_while_carries,
    split_while_carries,
    trace_step,
)

# The rows that loop together, until the slowest is done. It is a few vectors, whose work overlaps.
CHUNK_ROWS = 32

_HARMLESS = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.MOVEMENT)


def in_lanes(rows: Rows, batcher_for: Callable[[Size], Rebuild]) -> Sequence[Tensor] | None:
    """The outputs of a batched `cond` or `while_loop`, or None if it must go row by row."""
    node = rows.node
    if node.op not in (ops.COND, ops.WHILE_LOOP) or not _has_scalar_bodies(node):
        return None
    if node.op == ops.WHILE_LOOP:
        return _in_chunks(rows, batcher_for)
    body = trace(lambda *inputs: _selecting(node, list(inputs)), [x.spec for x in node.inputs])
    return call(body, rows.inputs, {}, rows.rebuild)


def _has_scalar_bodies(node: Node) -> bool:
    return not any(y.ndim for y in node.outputs) and all(
        _are_scalar_arithmetic(body.nodes) for body in node.subgraphs
    )


def _are_scalar_arithmetic(nodes: Iterable[Node]) -> bool:
    return all(
        _has_scalar_bodies(node) if node.op == ops.COND else _is_scalar_arithmetic(node)
        for node in nodes
    )


def _is_scalar_arithmetic(node: Node) -> bool:
    op, sizes = op_of(node), {size for y in node.outputs for size in y.shape}
    if op.provider != BUILT_IN or op.kind not in _HARMLESS or not sizes <= {1}:
        return False
    if not op.is_composite:
        return op.primitive
    expansion = trace(lambda *inputs: expand_node(node, inputs), [x.spec for x in node.inputs])
    return _are_scalar_arithmetic(n for n in expansion.nodes if n.op != PARAMETER)


def _selecting(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    """A copy of the node, in which a branch has become a `where` between both of its results."""
    if node.op != ops.COND:
        return copy_node(node, inputs)
    cond, outer = Cond(node), dict(zip(node.inputs, inputs, strict=True))
    if_true, if_false = (call(body, [], outer, _selecting) for body in cond.branches)
    with changed_scope(model=node):
        pairs = zip(if_true, if_false, strict=True)
        return [ops.where(outer[cond.predicate], *pair) for pair in pairs]


def _in_chunks(rows: Rows, batcher_for: Callable[[Size], Rebuild]) -> list[Tensor]:
    """A scan over chunks of rows. The rows that fill up the last have a false condition."""
    loop, size = WhileLoop(rows.node), rows.size
    width = min(max(size, 1), CHUNK_ROWS) if isinstance(size, int) else CHUNK_ROWS
    count = (size + width - 1) // width
    batched = {old: new for old, new in rows.outer.items() if is_batched(new, old)}
    first = loop.condition.initial
    batched[first] = with_rows(rows.outer[first], first, size)

    def chunked(x: Tensor) -> Tensor:
        _, *row = ops.shape_of(x)
        padded = ops.pad(x, starts=[0] * x.ndim, steps=[1] * x.ndim, shape=[count * width, *row])
        return ops.reshape(padded, shape=(count, width, *row))

    def chunk(_: Sequence[Tensor], own: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        outer = rows.outer | dict(zip(batched, own, strict=True))
        return [], _masked_loop(loop, outer, width, batcher_for(width))

    sequences = list(map(chunked, batched.values()))
    scan = build_scan(trace_step(chunk, [], sequences), [], sequences, count)
    joined = (ops.reshape(stack.output, shape=(count * width,)) for stack in scan.own_stacks)
    return [ops.slice(y, starts=[0], steps=[1], shape=[size]) for y in joined]


def _masked_loop(
    loop: WhileLoop, outer: dict[Tensor, Tensor], width: int, batcher: Rebuild
) -> list[Tensor]:
    """The last carries of a chunk's rows. A row that is done keeps its carries."""
    count = len(loop.carries)

    def one_row(*inputs: Tensor) -> list[Tensor]:
        carries, captures = inputs[:count], dict(zip(loop.captures, inputs[count:], strict=True))
        results = call(loop.body, carries, captures, _selecting)
        _, goes_on, _ = split_while_carries(carries)
        return [ops.where(goes_on, new, old) for new, old in zip(results, carries, strict=True)]

    masked = trace(one_row, [x.spec for x in (*loop.body.parameters, *loop.captures)])

    def with_control(trips: Tensor, carries: Sequence[Tensor]) -> list[Tensor]:
        _, goes_on, _ = split_while_carries(carries)
        return join_while_carries(trips, ops.any_(goes_on, axis=(0,), keepdims=False), carries)

    def step(given: Sequence[Tensor], _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        trips, _condition, carries = split_while_carries(given)
        following = call_in_place(masked, [*carries, *(outer[x] for x in loop.captures)], batcher)
        return with_control(trips + 1, following), []

    starts = [with_rows(outer[carry.initial], carry.initial, width) for carry in loop.carries]
    initial = with_control(as_type(0, loop.counter.initial.dtype), starts)
    new = build_while_loop(trace_step(step, initial), initial, loop.number)
    return [carry.output for carry in split_while_carries(new.carries)[2]]
