"""What becomes of the float64 that is left in a program, on a device that has none.

Kernels can still move it, as bits. The host computes scalars, and converts to and from float64.
Any other arithmetic is an error, since doing it in float32 would change the result.
"""

from collections.abc import Sequence

from tensorplay.compiler.frontend.float32_twins import only_moves
from tensorplay.compiler.frontend.float64_origin import float64_error
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.tensor_ir.blocks import BlockBuilder
from tensorplay.compiler.tensor_ir.calls import lower_call
from tensorplay.compiler.tensor_ir.complex_pairs import Lowered
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.traits import Pattern, traits_of
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, is_double
from tensorplay.graph.node import Node

_NO_ARITHMETIC = (Pattern.STORED, Pattern.GENERATED, Pattern.CALL, Pattern.RESULT)


def lower_on_host(build: BlockBuilder, node: Node, operands: Sequence[Lowered]) -> bool:
    """Lower a primitive that NumPy must compute for lack of float64, and say if it is one."""
    if node not in build.program.without_float64 or not _is_for_the_host(node, operands):
        return False
    result = node.outputs[0]
    if node.op == "cast" and result.dtype == FLOAT32 and (single := _before_widening(operands[0])):
        build.bind(result, single)
    else:
        lower_call(build, node)
    return True


def _before_widening(x: Lowered) -> Value | None:
    """The float32 value that the host made `x` from, if that is all that it did.

    A gradient undoes broadcasting with a sum, which has no twin, but mostly turns out to be no sum.
    """
    if not isinstance(x, Value) or x.op != "output" or x.node is None or x.node.op != "cast":
        return None
    (call,) = x.inputs
    is_widening = call.op == "host_call" and x.node.inputs[0].dtype == FLOAT32
    return call.inputs[0] if is_widening else None


def _is_for_the_host(node: Node, operands: Sequence[Lowered]) -> bool:
    is_folded = traits_of(node.op).pattern is Pattern.ELEMENTWISE and all(
        isinstance(x, Value) and x.op == "fill" for x in operands
    )
    if is_folded or only_moves(node.op):
        return False
    doubles = (x for x in (*node.inputs, *node.outputs) if is_double(x.dtype))
    return node.op == "cast" or all(size == 1 for x in doubles for size in x.shape)


def refuse_float64_arrays(block: Block, program: Program) -> None:
    """Raise for the first value whose kernel would need float64 that its device lacks."""
    for value in sorted(block.live_values(), key=lambda value: value.serial):
        if value.op == "loop":
            for body, _ in value.attrs["loop"].bodies:
                refuse_float64_arrays(body, program)
        elif value.node in program.without_float64 and _computes_in_float64(value):
            raise float64_error(program, value.node, value.device)


def _computes_in_float64(value: Value) -> bool:
    if value.op == "kernel_call":
        sorts_places = value.node is not None and value.node.op == "scatter_set"
        return bool(value.attrs["kernels"].parts) and not sorts_places
    if traits_of(value.op).pattern in _NO_ARITHMETIC or only_moves(value.op):
        return False
    return any(x.dtype == FLOAT64 for x in (value, *value.inputs))
