"""Masks through products and linear algebra.

These mix elements, so a mask passes only where a whole row, column, image or matrix is unselected.
A product's rule would still sum that part's NaN, times 0, into the other operand's gradient. So it
is given a stand-in for the node, in which the part is 0.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.autograd.cotangent import Cotangent, either
from tensorplay.graph.dtypes import FLOAT32, INT64
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_type
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.op import Kind
from tensorplay.registry.table import has_built_in_rule, op_of

_SOLVERS = ("solve", "solve_triangular", "tensorplay.solve_banded")


class Masked(NamedTuple):
    """The node to give to a rule, and for each input where its term is live."""

    node: Node
    masks: list[Tensor | None]


def through_product(node: Node, cotangents: Sequence[Cotangent | None]) -> Masked | None:
    """How masks pass a product or a function of matrices. None if they do not, or there is none."""
    if node.op == ops.ATTENTION and has_built_in_rule(node.op):
        return _attention(node, cotangents)
    is_matrix_op = op_of(node).kind is Kind.MATRIX
    if not (is_matrix_op or node.op in _PRODUCTS or node.op in ops.FOURIER_TRANSFORMS):
        return None
    masks = {y: c.mask for y, c in zip(node.outputs, cotangents, strict=True) if c is not None}
    present = {y: mask for y, mask in masks.items() if mask is not None and not _is_drawn(mask)}
    if len(present) < len(masks) or not has_built_in_rule(node.op):
        return None
    ranked = {y: _with_rank(mask, y.ndim) for y, mask in present.items()}
    if is_matrix_op and node.op not in _SOLVERS:
        return _first_masked(node, _live_matrices(node, ranked))
    (mask,) = ranked.values()
    if node.op in ops.FOURIER_TRANSFORMS:
        return _first_masked(node, _any_along(mask, node.attrs["axis"]))
    return _PRODUCTS.get(node.op, _solve)(node, mask)


def _first_masked(node: Node, mask: Tensor | None) -> Masked:
    return Masked(node, [mask, *[None] * (len(node.inputs) - 1)])


def _matmul(node: Node, mask: Tensor) -> Masked:
    (a, b), last = node.inputs, mask.ndim - 1
    rows, columns = _live_in(a, mask, last), _live_in(b, mask, last - 1)
    return Masked(_with_zeros(node, [rows, columns]), [rows, columns])


def _conv(node: Node, mask: Tensor) -> Masked:
    """A pixel is live if a live result read it."""
    (x, kernel, *sizes), (y,) = node.inputs, node.outputs
    results = ops.broadcast_to(_any_along(mask, y.ndim - 1), shape=(*ops.shape_of(y)[:-1], 1))
    taps = ops.filled((*ops.shape_of(kernel)[:-2], 1, 1), 1, FLOAT32)
    is_transposed = node.op == ops.CONV_TRANSPOSE
    transpose = ops.conv_transpose_input_gradient if is_transposed else ops.conv_input_gradient
    pixels = transpose(as_type(results, FLOAT32), x, taps, **{**node.attrs, "groups": 1}) > 0
    masks = [pixels, None, *[None] * len(sizes)]
    return Masked(_with_zeros(node, masks), masks)


def _conv_kernel_gradient(node: Node, mask: Tensor) -> Masked:
    """A feature is live if a live weight belongs to it."""
    features = _any_along(mask, *range(mask.ndim - 1))
    masks = [None, features, *[None] * (len(node.inputs) - 2)]
    return Masked(_with_zeros(node, masks), masks)


def _convolve(node: Node, mask: Tensor) -> Masked:
    """An element of either vector is live if a live result read it."""
    (x, kernel), (y,) = node.inputs, node.outputs
    size, taps = ops.size_of(x, 0), ops.size_of(kernel, 0)
    results = as_type(ops.broadcast_to(mask, shape=ops.shape_of(y)), INT64)
    # How many results are live before each shift of the full convolution.
    padded = ops.pad_along(results, 0, 1 if node.attrs["full"] else taps, size + taps)
    counts = ops.cumulative_sum(padded, axis=0)
    masks: list[Tensor | None] = [
        ops.slice_along(counts, 0, other, own) > ops.slice_along(counts, 0, 0, own)
        for own, other in [(size, taps), (taps, size)]
    ]
    return Masked(_with_zeros(node, masks), masks)


def _sparse_matmul(node: Node, mask: Tensor) -> Masked:
    """An entry is live if its row of the result is, and an element of x if a live entry read it."""
    (values, _, *pattern), (y,) = node.inputs, node.outputs
    results = ops.broadcast_to(mask, shape=ops.shape_of(y))
    ones = ops.filled(ops.shape_of(values)[-1:], 1, FLOAT32)
    read = ops.with_transpose(ops.sparse_matmul, node, ones, as_type(results, FLOAT32)) > 0
    rows = ops.rows_at(results, pattern[-1], ops.entry_lines(node.attrs["transposed"])[0])
    entries = ops.any_(rows, axis=(rows.ndim - 1,), keepdims=False)
    # Masking the values gives each row of a vmap a matrix of its own, which constants can spare.
    is_finite = values.node.op == CONSTANT and np.isfinite(values.node.attrs["value"]).all()
    rest = [None] * len(pattern)
    stand_in = _with_zeros(node, [None if is_finite else entries, read, *rest])
    return Masked(stand_in, [entries, read, *rest])


def _attention(node: Node, cotangents: Sequence[Cotangent | None]) -> Masked:
    """Attention selects by itself: a query or a key is live only if it is in a live pair."""
    (query, key, _, *masks), (result, shift, total) = node.inputs, node.outputs
    # Where the lengths are equal, causality leaves no query or key without a pair.
    hides_none = not masks and must_match(query.shape[-2:-1], key.shape[-2:-1])
    rows = either([each.mask for each in cotangents if each is not None])
    rows = None if rows is None or _is_drawn(rows) else rows
    if rows is None and hides_none:
        return Masked(node, [None] * len(node.inputs))
    pairs = ops.allowed_pairs(query, key, *masks, **node.attrs)
    if rows is not None:
        rows = _any_along(_with_rank(rows, result.ndim), result.ndim - 1)
        pairs = rows if pairs is None else rows & pairs
        # The rule leaves out a query whose total is 0.
        outputs = ops.where(rows, result, 0), shift, ops.where(rows, total, 0)
        node = dataclasses.replace(node, outputs=outputs)
    if pairs is None:
        return Masked(node, [None] * len(node.inputs))
    queries, keys = _any_along(pairs, pairs.ndim - 1), _any_along(pairs, pairs.ndim - 2).mT
    if not masks:
        return Masked(node, [queries, keys, keys])
    return Masked(node, [_unstretched(queries, query), _unstretched(keys, key), keys, pairs])


def _unstretched(live: Tensor, x: Tensor) -> Tensor:
    """Which rows of x are live. Attention's mask may have stretched a single one to many."""
    rows = ops.size_of(x, -2)
    if live.shape[-2] == 1 or must_match(live.shape[-2:-1], x.shape[-2:-1]):
        return live
    if isinstance(rows, int):
        return _any_along(live, live.ndim - 2) if rows == 1 else live
    *batch, count, _ = ops.shape_of(live)
    return ops.sum_to_shape(live, shape=(*batch, ops.where(rows == 1, 1, count), 1))


_PRODUCTS = {
    "matmul": _matmul,
    **dict.fromkeys(["conv2d", ops.CONV, ops.CONV_TRANSPOSE], _conv),
    ops.CONV_KERNEL_GRADIENT: _conv_kernel_gradient,
    "tensorplay.convolve": _convolve,
    ops.SPARSE_MATMUL: _sparse_matmul,
}


def _solve(node: Node, mask: Tensor) -> Masked:
    """Each column of the right side is a system of its own."""
    columns = _any_along(mask, mask.ndim - 2)
    stand_in = dataclasses.replace(node, outputs=(ops.where(columns, node.outputs[0], 0),))
    return Masked(stand_in, [_any_along(columns, mask.ndim - 1), columns])


def _live_matrices(node: Node, masks: dict[Tensor, Tensor]) -> Tensor | None:
    batch = max(x.ndim for x in node.inputs) - 2
    return either(
        [
            ops.per_matrix(ops.any_(mask, axis=tuple(range(batch, mask.ndim)), keepdims=False))
            for mask in masks.values()
        ]
    )


def _live_in(operand: Tensor, mask: Tensor, axis: int) -> Tensor | None:
    """Which rows or columns of an operand went into a live result. None if all do or none does."""
    extra = mask.ndim - operand.ndim
    shape = (1,) * extra + operand.shape
    axes = [i for i in range(mask.ndim) if i == axis or (i < mask.ndim - 2 and shape[i] == 1)]
    kept = [size for i, size in enumerate(mask.shape) if i not in axes]
    if all(size == 1 for size in kept) and any(size != 1 for size in mask.shape):
        return None
    live = _any_along(mask, *axes)
    return ops.reshape(live, shape=ops.shape_of(live)[extra:]) if extra else live


def _with_zeros(node: Node, masks: Sequence[Tensor | None]) -> Node:
    pairs = zip(node.inputs, masks, strict=True)
    inputs = tuple(x if mask is None else ops.where(mask, x, 0) for x, mask in pairs)
    return dataclasses.replace(node, inputs=inputs)


def _any_along(mask: Tensor, *axes: int) -> Tensor:
    longer = tuple(axis for axis in axes if mask.shape[axis] != 1)
    return ops.any_(mask, axis=longer, keepdims=True) if longer else mask


def _with_rank(mask: Tensor, rank: int) -> Tensor:
    missing = (1,) * (rank - mask.ndim)
    return ops.reshape(mask, shape=(*missing, *ops.shape_of(mask))) if missing else mask


def _is_drawn(mask: Tensor) -> bool:
    """Whether only chance varies a mask, as dropout's. Such a mask is not there to hide a NaN."""
    is_random, pending, seen = False, [mask], set()
    while pending:
        x = pending.pop()
        if x.node.op == "random_bits":
            is_random = True
        elif x.ndim and x not in seen:
            if op_of(x.node).kind not in (Kind.ELEMENTWISE, Kind.MOVEMENT):
                return False
            seen.add(x)
            pending += value_inputs(x.node)
    return is_random
