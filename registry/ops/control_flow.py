"""Branches and loops. Their gradients sweep the bodies, and so are registered by `autograd`.

Each type rule also gets the specs of all its bodies' results, as `results`.
"""

from collections.abc import Sequence
from typing import Any

from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import Dimension, TensorSpec, common_shape, may_be_equal, may_match
from tensorplay.graph.subgraphs import captures_of
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.attributes import make_holes
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, NoGradient
from tensorplay.registry.table import find_op

COND = "cond"
SCAN = "scan"
WHILE_LOOP = "while_loop"
LOOP_CAPACITY = "loop_capacity"

# A while_loop's first carries: the trips done, and whether to do another.
TRIPS, GOES_ON = 0, 1


def control_node(
    op: str, operands: Sequence[Tensor], bodies: Sequence[Subgraph], **attrs: Any
) -> tuple[Tensor, ...]:
    """The outputs of a new control-flow node."""
    attrs, sizes = make_holes(find_op(op), attrs)
    results = [result.spec for body in bodies for result in body.results]
    specs = find_op(op).infer(*(tensor.spec for tensor in operands), results=results, **attrs)
    inputs = [*operands, *sizes, *captures_of(bodies)]
    return append_node(current_graph(), op, inputs, specs, attrs, subgraphs=bodies).outputs


def _infer_cond(predicate: TensorSpec, *, results: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    pairs = list(zip(results[: len(results) // 2], results[len(results) // 2 :], strict=True))
    for first, second in pairs:
        if first.dtype != second.dtype or not may_match(first.shape, second.shape):
            kind = ShapeError if first.dtype == second.dtype else ArgumentTypeError
            raise kind(f"one branch returns {first} and the other {second}; make them alike")
    return tuple(TensorSpec(common_shape(a.shape, b.shape), a.dtype) for a, b in pairs)


# Its only operand is the predicate. The bodies, for true and for false, have no parameters.
built_in(COND, Kind.STRUCTURED, infer=_infer_cond)


def _infer_carries(
    *carries: TensorSpec, results: Sequence[TensorSpec], **_: Any
) -> tuple[TensorSpec, ...]:
    for before, after in zip(carries, results, strict=False):
        if not may_match(before.shape, after.shape):
            raise ShapeError(
                f"a carry enters the body with shape {before.shape} and leaves it with shape "
                f"{after.shape}; give `init` the shape that the body returns"
            )
    return carries


# Its operands are the first carries, and the body gives the next. `loop` numbers it in its graph.
built_in(WHILE_LOOP, Kind.STRUCTURED, infer=_infer_carries)

# How many trips of the while_loop `loop` its gradient has room for. The session supplies it, and
# runs again with more if that was too little.
loop_capacity: Builder = built_in(
    LOOP_CAPACITY,
    Kind.SOURCE,
    infer=lambda loop: TensorSpec((), INT64),
    gradient=NoGradient("it is a size"),
)


def _infer_scan(
    *operands: TensorSpec,
    results: Sequence[TensorSpec],
    carries: int,
    length: tuple[Dimension],
    reverse: bool,
    bounded: bool,
) -> tuple[TensorSpec, ...]:
    for sequence in operands[carries : len(operands) - bounded]:
        if not may_be_equal(sequence.shape[0], length[0]):
            raise ShapeError(
                f"every sequence must have {length[0]} rows, but one has shape {sequence.shape}"
            )
    stacked = [TensorSpec(length + row.shape, row.dtype) for row in results[carries:]]
    return (*_infer_carries(*operands[:carries], results=results), *stacked)


# Operands: the first carries, then the sequences. The body takes the carries and a row of each
# sequence, and gives the next carries and a row of each further output. A bounded scan has a last
# operand, the number of rows to visit; the other rows of its outputs are undefined.
built_in(SCAN, Kind.STRUCTURED, infer=_infer_scan, size_attrs=("length",))
