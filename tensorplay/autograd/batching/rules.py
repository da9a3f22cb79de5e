"""Batching rules for ops without bodies. Most ops get their rule from their kind."""

from collections.abc import Callable, Sequence

from tensorplay.autograd.batching.rows import Rows, with_rank
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.op import BUILT_IN, Kind, Op
from tensorplay.registry.table import op_of

# None leaves the node to be run row by row.
Rule = Callable[[Rows], Sequence[Tensor] | None]


def rule_for(op: Op) -> Rule | None:
    """The op's batching rule, if it has one."""
    if op.provider != BUILT_IN and op.kind is Kind.ELEMENTWISE:
        return _of_equal_shapes
    return _BY_NAME.get(op.name) or _BY_KIND.get(op.kind)


def propagating_operands(node: Node) -> Sequence[Tensor]:
    """The operands of a node without a body that, if batched, are sure to batch its outputs."""
    op = op_of(node)
    rule = rule_for(op)
    if rule is None and op.is_composite:
        return ()  # Its expansion may leave an operand unread.
    # These rules return the first operand, whatever the others are.
    return value_inputs(node)[:1] if rule in (_as_it_is, _require) else value_inputs(node)


def _require(rows: Rows) -> Sequence[Tensor]:
    return rows.apply([rows.operands[0], *rows.aligned(1)])


def _as_it_is(rows: Rows) -> Sequence[Tensor]:
    return rows.apply(rows.operands)


def _broadcasting(rows: Rows) -> Sequence[Tensor]:
    return rows.apply(rows.aligned())


def _of_equal_shapes(rows: Rows) -> Sequence[Tensor]:
    """For an op that may not broadcast: operands that had the output's rank still do."""
    rank = rows.node.outputs[0].ndim
    return rows.apply(
        [rows.whole(i) if x.ndim == rank else x for i, x in enumerate(rows.aligned())]
    )


def _along_axis(rows: Rows) -> Sequence[Tensor]:
    axis, rank = rows.attrs["axis"], rows.node.inputs[0].ndim
    shifted = axis % rank + 1 if isinstance(axis, int) else [each % rank + 1 for each in axis]
    return rows.apply(list(map(rows.whole, range(len(rows.pairs)))), axis=shifted)


def _to_shape(rows: Rows) -> Sequence[Tensor]:
    return rows.apply(rows.operands, shape=(rows.size, *rows.attrs["shape"]))


def _broadcast_to(rows: Rows) -> Sequence[Tensor]:
    shape = rows.attrs["shape"]
    return rows.apply([with_rank(rows.operands[0], len(shape))], shape=(rows.size, *shape))


def _sum_to_shape(rows: Rows) -> Sequence[Tensor]:
    (x,), shape = rows.operands, rows.attrs["shape"]
    (total,) = rows.apply([x], shape=(rows.size, *[1] * (x.ndim - 1 - len(shape)), *shape))
    return [ops.reshape(total, shape=(rows.size, *shape))]


def _window(rows: Rows) -> Sequence[Tensor]:
    firsts = {"starts": 0, "steps": 1, "shape": rows.size}
    return rows.apply(rows.operands, **{k: (first, *rows.attrs[k]) for k, first in firsts.items()})


def _permute_dims(rows: Rows) -> Sequence[Tensor]:
    return rows.apply(rows.operands, axes=(0, *(axis + 1 for axis in rows.attrs["axes"])))


def _matmul(rows: Rows) -> Sequence[Tensor]:
    """Where all rows share one matrix, one large product serves them."""
    a, b = rows.operands
    if b.ndim == 2:
        return [_times_shared(a, b)]
    return [_times_shared(b.mT, a.mT).mT] if a.ndim == 2 else _broadcasting(rows)


def _times_shared(a: Tensor, matrix: Tensor) -> Tensor:
    *leading, depth = ops.shape_of(a)
    product = ops.matmul(ops.reshape(a, shape=(ops.product(leading), depth)), matrix)
    return ops.reshape(product, shape=(*leading, ops.size_of(matrix, 1)))


def _sparse(rows: Rows) -> Sequence[Tensor] | None:
    """For a product or a system. Where all rows share one matrix, they become further columns."""
    values, x, *pattern = rows.operands
    if any(map(rows.is_batched, range(2, len(rows.pairs)))):
        return None
    is_vector, rank = rows.node.inputs[1].ndim == 1, max(rows.node.outputs[0].ndim, 2)
    x = x[..., None] if is_vector else x
    if values.ndim == 1:
        y = ops.as_columns(lambda wide: rows.apply([values, wide, *pattern])[0], x)
    else:
        values = with_rank(values, rank - 1) if rows.is_batched(0) else values
        (y,) = rows.apply([values, with_rank(x, rank) if rows.is_batched(1) else x, *pattern])
    return [y[..., 0] if is_vector else y]


def _of_attention_gradients(rows: Rows) -> Sequence[Tensor]:
    """The first four operands have the results' batch axes, and the others broadcast to those."""
    return rows.apply([*map(rows.whole, range(4)), *rows.aligned()[4:]])


def _with_row_numbers(rows: Rows, start: int) -> list[Tensor]:
    """The indices, which are the operands from `start` on, behind one for the axis of rows."""
    rank = max(old.ndim for _, old in rows.pairs[start:])
    return [ops.iota(shape=(rows.size, *[1] * rank)), *rows.aligned(start)]


def _gather(rows: Rows) -> Sequence[Tensor]:
    indices = _with_row_numbers(rows, 1) if rows.is_batched(0) else rows.aligned(1)
    return rows.apply([rows.operands[0], *indices])


def _scatter(rows: Rows) -> Sequence[Tensor]:
    return rows.apply([rows.whole(0), rows.whole(1), *_with_row_numbers(rows, 2)])


_BY_KIND: dict[Kind, Rule] = {
    Kind.ELEMENTWISE: _broadcasting,
    Kind.MATRIX: _broadcasting,
    Kind.REDUCTION: _along_axis,
    Kind.CUMULATIVE: _along_axis,
    Kind.LINEWISE: _along_axis,
}
_BY_NAME: dict[str, Rule] = {
    **dict.fromkeys(["add_n", "accumulate", "accumulate_n"], _of_equal_shapes),
    **dict.fromkeys(["identity", "stop_gradient", "argsort", ops.BARRIER], _as_it_is),
    **dict.fromkeys(["concat", "flip", *ops.FOURIER_TRANSFORMS], _along_axis),
    **dict.fromkeys(["reshape", "ensure_shape"], _to_shape),
    **dict.fromkeys(["slice", "pad"], _window),
    **dict.fromkeys(["scatter_add", "scatter_set"], _scatter),
    **dict.fromkeys(ops.COMBINING_SCATTERS, _scatter),
    **dict.fromkeys(["skew_slice", "skew_pad"], _along_axis),
    **dict.fromkeys(["all_reduce", "broadcast", "reduce_to_root", ops.MOVING_AVERAGE], _as_it_is),
    **dict.fromkeys([ops.SPARSE_MATMUL, ops.SPARSE_SOLVE], _sparse),
    ops.ATTENTION: _broadcasting,
    ops.ATTENTION_GRADIENTS: _of_attention_gradients,
    "broadcast_to": _broadcast_to,
    "check_indices": _broadcasting,
    ops.DEBUG_PRINT: _as_it_is,
    "differentiated_once": _as_it_is,
    "dimension_size": lambda rows: rows.apply(rows.operands, axis=rows.attrs["axis"] + 1),
    ops.FIRST_IN_ORDER: _as_it_is,
    ops.TRUE_POSITIONS: _as_it_is,
    ops.POSITION_OF_RANK: lambda rows: rows.apply([rows.whole(0), rows.whole(1)]),
    "gather": _gather,
    "matmul": _matmul,
    "permute_dims": _permute_dims,
    "pinv": lambda rows: None if rows.is_batched(1) else _as_it_is(rows),
    ops.REQUIRE: _require,
    "sum_to_shape": _sum_to_shape,
}
