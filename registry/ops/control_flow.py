"""Loops. Their gradients run a sweep over the body, and so are registered by `autograd`."""

from collections.abc import Sequence

from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import Dimension, TensorSpec, may_be_equal, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.attributes import Size, make_holes
from tensorplay.registry.declare import built_in
from tensorplay.registry.op import Kind
from tensorplay.registry.table import find_op

SCAN = "scan"


def _infer_scan(
    *inputs: TensorSpec,
    results: Sequence[TensorSpec],
    carries: int,
    length: tuple[Dimension],
    reverse: bool,
) -> tuple[TensorSpec, ...]:
    for before, after in zip(inputs[:carries], results, strict=False):
        if not may_match(before.shape, after.shape):
            raise ShapeError(
                f"a carry enters the body with shape {before.shape} and leaves it with shape "
                f"{after.shape}; give `init` the shape that the body returns"
            )
    for sequence in inputs[carries:]:
        if not may_be_equal(sequence.shape[0], length[0]):
            raise ShapeError(
                f"every sequence must have {length[0]} rows, but one has shape {sequence.shape}"
            )
    stacked = [TensorSpec(length + row.shape, row.dtype) for row in results[carries:]]
    return (*inputs[:carries], *stacked)


# Inputs: the first carries, then the sequences. The body takes the carries and a row of each
# sequence, and gives the next carries and a row of each further output.
built_in(SCAN, Kind.STRUCTURED, infer=_infer_scan, size_attrs=("length",))


def scan_node(
    body: Subgraph, inputs: Sequence[Tensor], carries: int, length: Size, reverse: bool
) -> tuple[Tensor, ...]:
    """The last carries of a loop over `body`, and then its stacked outputs."""
    attrs, sizes = make_holes(
        find_op(SCAN), {"carries": carries, "length": (length,), "reverse": reverse}
    )
    results = [result.spec for result in body.results]
    specs = _infer_scan(*(tensor.spec for tensor in inputs), results=results, **attrs)
    operands = [*inputs, *sizes, *body.captures]
    return append_node(current_graph(), SCAN, operands, specs, attrs, subgraphs=[body]).outputs
