"""Which elements of its operands each element of an op's result depends on.

A rule gets the facts of each operand, and gives the names of the result's sets.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorplay.graph.dtypes import INT64, Array
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import is_known
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.op import Kind
from tensorplay.registry.table import has_built_in_rule, op_of
from tensorplay.sparse.facts import Facts, compact, fitted, joined, merged_shape, reduced, varies
from tensorplay.sparse.sets import FIXED, ZERO, Sets

# Past this many terms, a product's zeros are ignored: too few of its elements are 0 to matter.
_MOST_TERMS = 2**25
# Their result is 0 where every operand is.
_ADDITIVE = frozenset(
    {"add", "subtract", "negative", "add_n", "accumulate", "accumulate_n", "sum", "mean"}
    | {"cast", "real", "imag", "conj", "complex", "cumulative_sum", "square"}
)

# The names of the node's first output, or something that `fitted` makes them from.
Rule = Callable[[Sets, Node, Sequence[Facts]], Array]


def everything(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    """For an op of unknown structure, each element may depend on all of every operand."""
    names = np.concatenate([[FIXED], *(compact(each.names).ravel() for each in operands)])
    return reduced(sets, names, [0]).reshape(())


def _unless_additive(node: Node, names: Array) -> Array:
    return names if node.op in _ADDITIVE else np.asarray(np.maximum(compact(names), FIXED))


def _elementwise(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    return _unless_additive(node, joined(sets, [each.names for each in operands]))


def _multiply(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    a, b = (compact(each.names) for each in operands)
    return np.where((a == ZERO) | (b == ZERO), ZERO, joined(sets, [a, b]))


def _divide(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    a, b = (compact(each.names) for each in operands)
    return np.where(a == ZERO, ZERO, joined(sets, [a, b]))


def _where(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    condition, a, b = operands
    if condition.value is None:
        return joined(sets, [a.names, b.names])
    return np.where(condition.value, compact(a.names), compact(b.names))


def _passed_on(position: int) -> Rule:
    return lambda sets, node, operands: operands[position].names


def _moved(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    """An op that only moves elements moves their names in the same way."""
    compute = op_of(node).compute
    assert compute is not None
    return np.asarray(compute(*(each.names for each in operands), **node.attrs))


def _reshape(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    """With an unknown size, only axes of size 1 may come and go."""
    before, after = (
        [size if isinstance(size, int) else None for size in x.shape if size != 1]
        for x in (node.inputs[0], node.outputs[0])
    )
    if None in (*before, *after) and (before != after or before.count(None) > 1):
        return everything(sets, node, operands)
    return operands[0].names.reshape(merged_shape(node.outputs[0]))


def _reduction(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    axes = node.attrs["axis"]
    names = reduced(sets, operands[0].names, axes)
    return _unless_additive(node, names if node.attrs["keepdims"] else names.squeeze(axes))


def _linewise(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    names = joined(sets, [each.names for each in operands])
    return _unless_additive(node, reduced(sets, names, [node.attrs["axis"] % names.ndim]))


def _cumulative(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    """Each round doubles the length of the prefix that an element has taken in."""
    axis, shape = node.attrs["axis"], merged_shape(node.outputs[0])
    parts = [np.moveaxis(np.broadcast_to(each.names, shape), axis, 0).copy() for each in operands]
    if node.op == "linear_recurrence":
        parts[0][:1] = ZERO  # Its first factor multiplies nothing.
    names, reach = np.array(joined(sets, parts)), 1
    while reach < len(names):
        names[reach:] = joined(sets, [names[reach:], names[:-reach]])
        reach *= 2
    return _unless_additive(node, np.moveaxis(names, 0, axis))


def _matrix(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    """All of a matrix affects all of its results, and nothing of the other matrices' results."""
    matrices = [each.names for each in operands if each.names.ndim >= 2]
    others = [each for each in operands if each.names.ndim < 2]
    batches = [reduced(sets, x, [x.ndim - 2, x.ndim - 1])[..., 0, 0] for x in matrices]
    if node.op in ("solve", "solve_triangular"):  # Each column is a system of its own.
        columns = reduced(sets, matrices[1], [matrices[1].ndim - 2])
        return _unless_additive(node, joined(sets, [batches[0][..., None, None], columns]))
    names = joined(sets, [*batches, everything(sets, node, others)])
    return names.reshape(names.shape + (1,) * (node.outputs[0].ndim - names.ndim))


def _matmul(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    a, b = (each.names for each in operands)
    sides = [_through_product(sets, a, b)] if varies(a) or not varies(b) else []
    if varies(b):
        sides.append(_through_product(sets, b.mT, a.mT).mT)
    return joined(sets, sides)


def _through_product(sets: Sets, a: Array, b: Array) -> Array:
    """What `a @ b` takes from a: each element, unless the one that it multiplies is 0."""
    if compact(b).all() or a.shape[-1] != b.shape[-2]:
        return reduced(sets, a, [a.ndim - 1])
    a = np.broadcast_to(compact(a), (*compact(a).shape[:-1], a.shape[-1]))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    if np.count_nonzero(b) * a.shape[-2] > _MOST_TERMS:
        return reduced(sets, a, [a.ndim - 1])
    *stack, inner, column = b.nonzero()
    shape = (*batch, b.shape[-1])
    groups = np.ravel_multi_index((*stack, column), shape)
    columns = sets.union_of_rows(groups, a.mT[(*stack, inner)], math.prod(shape))
    return columns.reshape(*shape, a.shape[-2]).mT


def _sparse_matmul(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    values, x, *_, entries = operands
    if entries.value is None or not is_known(node.inputs[1].shape[-2:][:1]):
        return everything(sets, node, operands)
    written, read = entries.value[list(ops.entry_lines(node.attrs["transposed"]))].astype(INT64)
    dense = x.names[:, None] if x.names.ndim == 1 else x.names
    rows = dense[..., np.minimum(read, dense.shape[-2] - 1), :]
    # A stored entry counts even if it is 0 now, since its value is there to be replaced.
    terms = np.where(rows == ZERO, ZERO, joined(sets, [values.names[..., None], rows]))
    terms, height = np.moveaxis(terms, -2, 0), node.attrs["shape"][node.attrs["transposed"]]
    flat = terms.reshape(len(terms), math.prod(terms.shape[1:]))
    result = sets.union_of_rows(np.minimum(written, height - 1), flat, height)
    result = np.moveaxis(result.reshape(height, *terms.shape[1:]), 0, -2)
    return result[:, 0] if x.names.ndim == 1 else result


def _places(shape: tuple[int, ...], indices: Sequence[Facts]) -> tuple[list[Array], list[int]]:
    """Each index, clamped, with 0 in place of one that only a run can tell; and those axes."""
    places = [
        np.zeros(index.names.shape, INT64) if index.value is None else index.value.clip(0, size - 1)
        for index, size in zip(indices, shape, strict=False)
    ]
    return places, [axis for axis, index in enumerate(indices) if index.value is None]


def _gather(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    x, *indices = operands
    if not x.names.size:
        return np.array(FIXED)
    places, free = _places(x.names.shape, indices)
    table = np.broadcast_to(reduced(sets, x.names, free), x.names.shape) if free else x.names
    return np.asarray(table[tuple(places)])


def _scatter(sets: Sets, node: Node, operands: Sequence[Facts]) -> Array:
    x, updates, *indices = operands
    places, free = _places(x.names.shape, indices)
    if node.op == "scatter_set" and not free and all(is_known(y.shape) for y in node.inputs):
        return _moved(sets, node, [x, updates, *map(Facts, places)])
    leading = [1 if axis in free else x.names.shape[axis] for axis in range(len(indices))]
    row = x.names.shape[len(indices) :]
    groups = np.ravel_multi_index(places, leading)
    rows = fitted(sets, updates.names, groups.shape + row).reshape(groups.size, math.prod(row))
    added = sets.union_of_rows(np.ravel(groups), rows, math.prod(leading))
    return joined(sets, [x.names, added.reshape(*leading, *row)])


_BY_KIND: dict[Kind, Rule] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.REDUCTION: _reduction,
    Kind.CUMULATIVE: _cumulative,
    Kind.LINEWISE: _linewise,
    Kind.MATRIX: _matrix,
}
_BY_NAME: dict[str, Rule] = {
    # The caller broadcasts or sums these to the result's shape.
    **dict.fromkeys(["identity", "ensure_shape", "broadcast_to", "sum_to_shape"], _passed_on(0)),
    **dict.fromkeys([ops.BARRIER, ops.DEBUG_PRINT, ops.REQUIRE], _passed_on(0)),
    **dict.fromkeys([ops.ASSIGN, "tensorplay.unless_infinite"], _passed_on(1)),
    **dict.fromkeys(["permute_dims", "flip"], _moved),
    **dict.fromkeys(["scatter_add", "scatter_set"], _scatter),
    **dict.fromkeys(ops.FOURIER_TRANSFORMS, _linewise),
    "divide": _divide,
    "gather": _gather,
    "matmul": _matmul,
    "multiply": _multiply,
    "reshape": _reshape,
    "where": _where,
    ops.SPARSE_MATMUL: _sparse_matmul,
}
# These move elements by their positions, and so need every size.
_WINDOWS = frozenset({"slice", "pad", "concat", "skew_slice", "skew_pad"})


def rule_for(node: Node) -> Rule | None:
    """The rule for a node without a body, if its op has one."""
    op = op_of(node)
    if not has_built_in_rule(node.op):  # A user's gradient rule may mix what the op does not.
        return _elementwise if op.kind is Kind.ELEMENTWISE else None
    if node.op in _WINDOWS:
        is_static = all(is_known(x.shape) for x in (*node.inputs, *node.outputs))
        return _moved if is_static and not split_inputs(node)[1] else None
    return _BY_NAME.get(node.op) or _BY_KIND.get(op.kind)
