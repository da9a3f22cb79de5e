"""Copying a strided operand that broadcasts, so that its many readings take whole vectors.

In `p[:, 0, None] - p[:, 0]`, each row of the result would else gather the column a lane at a time.
"""

from tensorplay.compiler.frontend.symbols import nominal_count, squeezed
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.short_axes import REUSE_WORTH_A_COPY, SHORTEST_LONG
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import GENERATED, Pattern, traits_of


def with_contiguous_operands(emit: Emitter, value: Value) -> Value | None:
    """The same elementwise value, from copies of the operands for which that is likely to pay."""
    is_map = value.op == "broadcast_to" or traits_of(value.op).pattern is Pattern.ELEMENTWISE
    if not is_map or nominal_count(value.shape[-1:]) < SHORTEST_LONG:
        return None
    points = nominal_count(value.shape)
    operands = tuple(
        emit.make("copy", [x], x.shape, x.dtype)
        if REUSE_WORTH_A_COPY * nominal_count(x.shape) <= points and _is_strided(x)
        else x
        for x in value.inputs
    )
    if operands == value.inputs:
        return None
    return emit.make(value.op, operands, value.shape, value.dtype, **value.attrs)


def _is_strided(x: Value) -> bool:
    """Whether neighbours along its last axis are apart in the value that it is a view of."""
    if not x.shape or x.shape[-1] == 1:
        return False
    axis = len(x.shape) - 1
    while x.op in ("reshape", "permute_dims", "slice"):
        (source,) = x.inputs
        if x.op == "slice" and x.attrs["steps"][axis] != 1:
            return True
        if x.op == "permute_dims":
            axis = x.attrs["axes"][axis]
        elif x.op == "reshape":
            if squeezed(source.shape) != squeezed(x.shape):
                break
            kept = [i for i, extent in enumerate(source.shape) if extent != 1]
            axis = kept[len(squeezed(x.shape[:axis]))]
        x = source
    return x.op not in GENERATED and nominal_count(x.shape[axis + 1 :]) > 1
