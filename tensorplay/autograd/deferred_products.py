"""A weight's gradient in a scan, as one matrix product after the loop.

Each trip would add a thin product to the whole gradient. Stacking the factors instead makes the
trips part of the contracted axis.
"""

from collections.abc import Iterator, Sequence

from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.ops.indexing import nominal_size
from tensorplay.registry.views import Scan

# A smaller weight's gradient stays in the cache, or in registers.
_SMALLEST_WEIGHT = 1024
# The factors of a trip may take this many times the memory of its carries and rows.
_MOST_STORED = 4
# The guess at an unknown size, which in a factor is usually that of a batch.
_BATCH = 16


class DeferredProducts:
    """The products that a scan's backward body leaves until after the loop."""

    def __init__(self, scan: Scan) -> None:
        # Two for each product, both with the contracted axis first. The body stacks them.
        self.factors: list[Tensor] = []
        self._weights: list[Tensor] = []
        stored = sum(nominal_size(x.shape, _BATCH) for x in scan.body.parameters)
        # A bounded scan leaves some rows of its stacks undefined.
        self._budget = _MOST_STORED * stored if scan.bound is None else 0

    def take(self, weight: Tensor, term: Tensor) -> list[Tensor]:
        """Defer the products in a trip's term for `weight`, and return what is left to add."""
        if weight.ndim != 2 or not is_known(weight.shape):
            return [term]
        parts = term.node.inputs if term.node.op == "add_n" else [term]
        rest = [part for part in parts if not self._defer(weight, part)]
        return [term] if len(rest) == len(parts) else rest

    def totals(self, stacks: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each weight, and a product's sum over the trips, from the stacks of `factors`."""
        matrices = map(_as_matrix, stacks)
        for weight in self._weights:
            yield weight, ops.matmul(next(matrices).mT, next(matrices))

    def _defer(self, weight: Tensor, term: Tensor) -> bool:
        is_transposed = False
        while term.node.op in ("identity", "permute_dims") and not term.node.no_grad:
            is_transposed ^= tuple(term.node.attrs.get("axes", ())) == (1, 0)
            term = term.node.inputs[0]
        if term.node.op != "matmul" or term.node.no_grad:
            return False
        left, right = term.node.inputs
        size = nominal_size(left.shape, _BATCH) + nominal_size(right.shape, _BATCH)
        whole = nominal_size(weight.shape)
        if whole < _SMALLEST_WEIGHT or size > min(whole, self._budget):
            return False
        self._budget -= size
        self._weights.append(weight)
        self.factors += [right, left.mT] if is_transposed else [left.mT, right]
        return True


def _as_matrix(stack: Tensor) -> Tensor:
    trips, depth, width = ops.shape_of(stack)
    return ops.reshape(stack, shape=(ops.product([trips, depth]), width))
