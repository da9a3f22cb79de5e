"""Copying a strided operand that broadcasts, so that its many readings take whole vectors.

In `p[:, 0, None] - p[:, 0]`, each row of the result would else gather the column a lane at a time.
The same holds for an image under sliding windows, and for the weights that those are multiplied by.
"""

from tensorplay.compiler.frontend.symbols import nominal_count, squeezed
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.short_axes import REUSE_WORTH_A_COPY, SHORTEST_LONG
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import GENERATED, Pattern, traits_of

# A product with so many rows packs its right operand several times.
_MANY_ROWS = 512
# Copying more weights than this is too slow to risk on a number of rows that may be small.
_CACHED_WEIGHTS = 2**20
_PLAIN_VIEWS = ("reshape", "permute_dims", "slice", "flip")


def with_contiguous_operands(emit: Emitter, value: Value) -> Value | None:
    """The same value, from copies of the operands for which that is likely to pay."""
    result = _with_copies(emit, value)
    return None if result is value else result


def _with_copies(emit: Emitter, value: Value) -> Value:
    if value.op == "skew_slice" and (repeated := value.inputs[0]).op == "broadcast_to":
        (image,) = repeated.inputs
        return _with_inputs(emit, value, [_with_inputs(emit, repeated, [_contiguous(emit, image)])])
    if value.op == "multiply" and any(map(_is_windows, value.inputs)):
        return _with_inputs(emit, value, [_unmasked(emit, x) for x in value.inputs])
    if value.op == "matmul" and _is_windows(value.inputs[0]):
        windows, weights = value.inputs
        rows = value.shape[-2]
        is_sure = isinstance(rows, int) or nominal_count(weights.shape) <= _CACHED_WEIGHTS
        is_tall = is_sure and nominal_count((rows,)) >= _MANY_ROWS
        copied = _contiguous(emit, weights) if is_tall else weights
        return _with_inputs(emit, value, [windows, copied])
    is_map = value.op == "broadcast_to" or traits_of(value.op).pattern is Pattern.ELEMENTWISE
    if not is_map or nominal_count(value.shape[-1:]) < SHORTEST_LONG:
        return value
    points = nominal_count(value.shape)
    operands = [
        _contiguous(emit, x) if REUSE_WORTH_A_COPY * nominal_count(x.shape) <= points else x
        for x in value.inputs
    ]
    return _with_inputs(emit, value, operands)


def _contiguous(emit: Emitter, x: Value) -> Value:
    is_copied = _is_strided(x) and not _is_windows(x)
    return emit.make("copy", [x], x.shape, x.dtype) if is_copied else x


def _unmasked(emit: Emitter, x: Value) -> Value:
    if _under_views(x).op == "pad":
        return emit.make("copy", [x], x.shape, x.dtype)
    return _contiguous(emit, x)


def _with_inputs(emit: Emitter, value: Value, inputs: list[Value]) -> Value:
    if tuple(inputs) == value.inputs:
        return value
    return emit.make(value.op, inputs, value.shape, value.dtype, **value.attrs)


def _is_windows(x: Value) -> bool:
    return _under_views(x).op == "skew_slice"


def _under_views(x: Value) -> Value:
    while x.op in _PLAIN_VIEWS:
        (x,) = x.inputs
    return x


def _is_strided(x: Value) -> bool:
    """Whether neighbours along its last axis are apart in the value that it is a view of."""
    if not x.shape or x.shape[-1] == 1:
        return False
    axis = len(x.shape) - 1
    while x.op in _PLAIN_VIEWS:
        (source,) = x.inputs
        if x.op == "slice" and x.attrs["steps"][axis] != 1:
            return True
        if x.op == "permute_dims":
            axis = x.attrs["axes"][axis]
        elif x.op == "reshape":
            kept = [i for i, extent in enumerate(source.shape) if extent != 1]
            if squeezed(source.shape) == squeezed(x.shape):
                axis = kept[len(squeezed(x.shape[:axis]))]
            elif not squeezed(x.shape[axis + 1 :]):
                axis = kept[-1]
            else:
                break
        x = source
    return x.op not in GENERATED and nominal_count(x.shape[axis + 1 :]) > 1
