"""Loop-invariant code motion: choosing the nodes of a body that are computed before its loop.

Only arithmetic moves. It cannot fail or hang, so it is harmless before a loop that makes no trips.
"""

from collections.abc import Sequence

from tensorplay.compiler.frontend.program import is_live
from tensorplay.compiler.frontend.symbols import nominal_count
from tensorplay.compiler.tensor_ir.blocks import Context
from tensorplay.compiler.traits import Lowering, Pattern, traits_of
from tensorplay.graph.dtypes import is_half
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of

# The most elements that a loop's hoisted values hold together, since all live until it ends.
_MOST_HELD = 2**22
# A value of up to this many elements may be larger than what it is computed from, and cheap
# arithmetic on so few is not worth a buffer.
_FEW = 256

_HARMLESS = (Lowering.DIRECT, Lowering.ALIAS, Lowering.CONSTANT, Lowering.SIZE)
_FREE = (None, Pattern.VIEW, Pattern.GENERATED, Pattern.STORED, Pattern.GATHER)


def split_body(body: Subgraph, context: Context) -> tuple[Sequence[Node], Sequence[Node]]:
    """The nodes to lower before the loop, and those to lower inside it. A view may be in both."""
    program = context.program

    def count(x: Tensor) -> int:
        return nominal_count(context.symbols.shape(x))

    # For each invariant tensor, the size of the largest stored one that it is computed from.
    largest = {x: count(x) for x in body.captures}
    costly: set[Tensor] = set()
    live = [node for node in body.nodes if is_live(node, program)]
    weights = {node.inputs[1] for node in live if node.op == "matmul"}
    for node in live:
        operands = value_inputs(node) if _is_harmless(node) else None
        if operands is None or not all(x in largest for x in operands):
            continue
        (y,), traits = node.outputs, traits_of(node.op)
        is_stored = traits.pattern is Pattern.STORED
        largest[y] = count(y) if is_stored else max((largest[x] for x in operands), default=0)
        is_work = traits.pattern not in _FREE and (not traits.is_cheap or count(y) > _FEW)
        is_work |= traits.is_cheap and not costly.isdisjoint(operands)
        # A product with few rows, as in a recurrent layer, spends most of its time transposing.
        is_work |= y in weights and node.op == "permute_dims"
        # Reading 16-bit floats on each trip is quicker than reading a float32 copy.
        is_work &= not _is_read_from_halves(y)
        if is_work and count(y) <= max(largest[y], _FEW):
            costly.add(y)

    def operands_inside(x: Tensor) -> Sequence[Tensor]:
        return value_inputs(x.node) if x in largest and x not in captures else ()

    def is_held(x: Tensor) -> bool:
        return x in costly and count(x) <= room

    captures, room, held = set(body.captures), _MOST_HELD, set()
    read = [x for node in live if node.outputs[0] not in largest for x in node.inputs]
    read = [x for x in (*read, *body.results) if x in program.live]
    for x in post_order(read, lambda x: () if is_held(x) else operands_inside(x)):
        if is_held(x):
            held.add(x)
            room -= count(x)
    before = set(post_order(held, operands_inside))
    return (
        [node for node in body.nodes if not before.isdisjoint(node.outputs)],
        [node for node in body.nodes if held.isdisjoint(node.outputs)],
    )


def _is_read_from_halves(x: Tensor) -> bool:
    """Whether it is 16-bit floats that are at most widened and transposed."""
    while x.node.op in ("cast", "permute_dims") and not is_half(x.dtype):
        x = x.node.inputs[0]
    return is_half(x.dtype)


def _is_harmless(node: Node) -> bool:
    """A complex op may run on the host, where it waits for checks."""
    return (
        op_of(node).primitive
        and traits_of(node.op).lowering in _HARMLESS
        and all(x.dtype.kind != "c" for x in (*node.inputs, *node.outputs))
    )
