"""Adding up a loop's gradient terms that are 0 but for a few elements.

The gradient of `x[i]` is a scatter into zeros. Adding that to an array on each trip would cost the
whole array, so the few elements are scattered into the array instead.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.attributes import Size, fill_dynamic_sizes, split_inputs
from tensorplay.registry.ops.indexing import is_small_part

# Whether the nodes that are being built are the derivative of a loop's body.
in_loop: ContextVar[bool] = ContextVar("in_loop", default=False)

_PASSED_THROUGH = ("identity", "ensure_shape")
_MOVES = ("permute_dims", "flip", "pad")


class _Patch(NamedTuple):
    """The operands of a scatter, but for its table."""

    updates: Tensor
    indices: Sequence[Tensor]


def patched_sum(terms: Sequence[Tensor], add: Callable[[list[Tensor]], Tensor]) -> Tensor:
    """The sum of terms of one shape. `add` sums those that are dense."""
    dense: list[Tensor] = []
    sparse: list[Tensor] = []
    for term in terms:
        (sparse if _is_sparse(term) else dense).append(term)
    total = add(dense) if len(dense) > 1 else dense[0] if dense else ops.filled_like(terms[0], 0)
    for term in sparse:
        for updates, indices in _patches(term):
            total = ops.scatter_add(total, updates, *indices)
    return total


def _steps(term: Tensor) -> list[Tensor]:
    """The moves and scatters that make `term`, in order, after the tensor that they start from."""
    steps = [term]
    while steps[-1].node.op in (*_PASSED_THROUGH, *_MOVES, "scatter_add"):
        steps.append(steps[-1].node.inputs[0])
    return steps[::-1]


def is_zeros(x: Tensor) -> bool:
    """Whether x is a constant that is all zeros, or a broadcast of one."""
    node = x.node.inputs[0].node if x.node.op == "broadcast_to" else x.node
    return node.op == CONSTANT and not node.attrs["value"].any()


def _is_sparse(term: Tensor) -> bool:
    start, *steps = _steps(term)
    parts = [step.node.inputs[1] for step in steps if step.node.op == "scatter_add"]
    parts += [] if is_zeros(start) else [start]
    # A tensor from outside the body may be shared by its trips, and a blocked step is no sum.
    is_plain = all(step.graph is term.graph and not step.node.no_grad for step in steps)
    return is_plain and bool(parts) and all(is_small_part(p.shape, term.shape) for p in parts)


def _patches(term: Tensor) -> list[_Patch]:
    start, *steps = _steps(term)
    patches = [] if is_zeros(start) else [_Patch(start, [])]
    for step in steps:
        if step.node.op == "scatter_add":
            patches.append(_Patch(step.node.inputs[1], step.node.inputs[2:]))
        elif step.node.op in _MOVES:
            patches = [_moved(patch, step) for patch in patches]
    return [_with_indices(patch, term.ndim, 1) for patch in patches]


def _moved(patch: _Patch, step: Tensor) -> _Patch:
    """The patch of a move's result, from that of its operand."""
    node, x = step.node, step.node.inputs[0]
    attrs = fill_dynamic_sizes(node, split_inputs(node)[1])
    if node.op == "permute_dims":
        moved = [a for a, source in enumerate(attrs["axes"]) if a != source]
    elif node.op == "flip":
        moved = list(attrs["axis"])
    else:
        moved = [
            a for a in range(x.ndim) if not must_match(x.shape[a : a + 1], step.shape[a : a + 1])
        ]
    updates, indices = _with_indices(patch, x.ndim, max(moved, default=-1) + 1)

    def index(axis: int) -> Tensor:
        if node.op == "permute_dims":
            return indices[int(attrs["axes"][axis])]
        if node.op == "flip":
            return ops.size_of(x, axis) - 1 - indices[axis]
        start: Size = attrs["starts"][axis]
        stride = int(attrs["steps"][axis])
        is_in_place = isinstance(start, int) and (start, stride) == (0, 1)
        # A scatter clamps its indices to its own table, which here is the window.
        inside = ops.minimum(ops.maximum(indices[axis], 0), ops.size_of(x, axis) - 1)
        return inside if is_in_place else inside * stride + start

    return _Patch(updates, [index(a) if a in moved else old for a, old in enumerate(indices)])


def _with_indices(patch: _Patch, rank: int, count: int) -> _Patch:
    """The same patch of a table with `rank` axes, with indices for at least `count` of them."""
    updates, indices = patch
    for axis in range(len(indices), count):
        indices = [ops.reshape(i, shape=(*ops.shape_of(i), 1)) if i.ndim else i for i in indices]
        indices = [*indices, ops.iota(shape=(ops.size_of(updates, updates.ndim - rank + axis),))]
    return _Patch(updates, indices)
