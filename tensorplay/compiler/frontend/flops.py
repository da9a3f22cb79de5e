"""Counting a program's arithmetic."""

import math
from collections.abc import Iterable

from tensorplay.compiler.frontend.program import Program, is_live
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.traits import Pattern, traits_of
from tensorplay.graph.node import Node
from tensorplay.registry.op import Kind
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Scan


def count_flops(nodes: Iterable[Node], program: Program, sizes: Sizes) -> int:
    """Arithmetic operations as written: a multiply-add is two, and any other function one.

    A cond counts as its more expensive branch, and a while_loop as one iteration. A loop whose
    results another computes too counts as nothing.
    """
    return sum(_flops(node, program, sizes) for node in nodes if is_live(node, program))


def _flops(node: Node, program: Program, sizes: Sizes) -> int:
    if node in program.replacements:
        return 0
    if node.subgraphs:
        (trips,) = sizes.attrs(node)["length"] if node.op == Scan.OP else (1,)
        bodies = (count_flops(body.nodes, program, sizes) for body in node.subgraphs)
        return int(trips) * max(bodies)
    op, points = op_of(node), math.prod(sizes.shape(node.outputs[0]))
    if not op.primitive:
        # An op with a fallback is counted by that.
        return points if op.kind is Kind.ELEMENTWISE and node not in program.fallbacks else 0
    traits = traits_of(node.op)
    if traits.pattern is Pattern.CONTRACTION:
        points *= sizes.shape(node.inputs[0])[-1]
    elif traits.pattern in (Pattern.REDUCTION, Pattern.CUMULATIVE):
        points = math.prod(sizes.shape(node.inputs[0]))
    return points * traits.flops * (len(node.inputs) - 1 if traits.is_variadic else 1)
