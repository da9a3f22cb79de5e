"""Moving a transpose or a reshape after the elementwise op that reads it.

Arithmetic on images then keeps the layout of the convolution that made them. A model that puts its
channels first between layers loses those transposes, since they meet and cancel. And a bias or an
activation has the shape of the matrix product, so it can be that product's epilogue.
"""

from tensorplay.compiler.frontend.symbols import Space, squeezed
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.short_axes import is_short
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CONTRACTIONS, Pattern, traits_of

# How far a product is looked for. It keeps the time to simplify linear in the graph.
_LONGEST_EPILOGUE = 6


def with_view_last(emit: Emitter, value: Value) -> Value | None:
    """The same elementwise value, as a view of one that is computed before the view."""
    if not _is_map(value) or len(squeezed(value.shape)) < 3:
        return None
    large = [x for x in value.inputs if len(squeezed(x.shape)) > 1 and x.op != "fill"]
    if not large or any(x.shape != value.shape for x in large):
        return None
    if all(map(_moves_last_axis, large)) and len({x.attrs["axes"] for x in large}) == 1:
        return _before_transpose(emit, value, large[0].attrs["axes"])
    product = next((x.inputs[0] for x in large if _is_reshaped_product(x)), None)
    return None if product is None else _before_reshape(emit, value, product.shape)


def is_epilogue(value: Value) -> bool:
    """Whether it is a matrix product, or a few elementwise ops on one."""
    shape, level = value.shape, {value}
    for _ in range(_LONGEST_EPILOGUE):
        if any(x.op in CONTRACTIONS for x in level):
            return True
        level = {x for y in level if _is_map(y) for x in y.inputs if x.shape == shape}
    return False


def _is_map(value: Value) -> bool:
    traits = traits_of(value.op)
    return traits.pattern is Pattern.ELEMENTWISE and not (traits.is_stored or traits.widens)


def _moves_last_axis(x: Value) -> bool:
    """A short last axis is left out, since short_axes.py moves those the other way."""
    is_moved = x.op == "permute_dims" and x.attrs["axes"][-1] != len(x.shape) - 1
    return is_moved and not is_short(x.inputs[0].shape[-1])


def _is_reshaped_product(x: Value) -> bool:
    """The product must have fewer axes, or two products would pull an op to and fro for ever."""
    if x.op != "reshape":
        return False
    (source,) = x.inputs
    splits_rows = len(source.shape) < len(x.shape) and source.shape[-1:] == x.shape[-1:]
    return splits_rows and is_epilogue(source)


def _before_transpose(emit: Emitter, value: Value, axes: tuple[int, ...]) -> Value:
    back = tuple(map(axes.index, range(len(axes))))
    operands = [emit.permuted(x, back) if x.shape else x for x in value.inputs]
    shape = tuple(value.shape[i] for i in back)
    inner = emit.make(value.op, operands, shape, value.dtype, **value.attrs)
    return emit.view("permute_dims", inner, value.shape, axes=axes)


def _before_reshape(emit: Emitter, value: Value, shape: Space) -> Value | None:
    operands = []
    for x in value.inputs:
        if x.shape != value.shape and squeezed(x.shape[:-1]):
            return None
        operands.append(emit.view("reshape", x, shape if x.shape == value.shape else x.shape[-1:]))
    inner = emit.make(value.op, operands, shape, value.dtype, **value.attrs)
    return emit.view("reshape", inner, value.shape)
