"""Branches and loops. Their gradients sweep the bodies, and so are registered by `autograd`.

Each type rule also gets the specs of all its bodies' results, as `results`. The nodes are built and
read through `registry.views`, which describes their layout.
"""

from collections.abc import Sequence
from typing import Any

from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import (
    Dimension,
    TensorSpec,
    common_shape,
    may_be_equal,
    may_match,
    stack_of_any_size,
)
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, NoGradient
from tensorplay.registry.ops.randomness import STREAM_KEY
from tensorplay.registry.parameters import COUNT, FLAG, SIZES
from tensorplay.registry.views import Cond, Scan, WhileLoop

COND = Cond.OP
SCAN = Scan.OP
WHILE_LOOP = WhileLoop.OP
LOOP_CAPACITY = "loop_capacity"
# The ops whose nodes hold a number from `next_number`: its kind, which is the attribute's name too.
NUMBERED = {STREAM_KEY: "stream", LOOP_CAPACITY: "loop", WHILE_LOOP: "loop"}


def _infer_cond(predicate: TensorSpec, *, results: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    pairs = list(zip(results[: len(results) // 2], results[len(results) // 2 :], strict=True))
    for first, second in pairs:
        if first.dtype != second.dtype or not may_match(first.shape, second.shape):
            kind = ShapeError if first.dtype == second.dtype else ArgumentTypeError
            raise kind(f"one branch returns {first} and the other {second}; make them alike")
    return tuple(TensorSpec(common_shape(a.shape, b.shape), a.dtype) for a, b in pairs)


# Its only operand is the predicate. The bodies, for true and for false, have no parameters.
built_in(COND, Kind.STRUCTURED, operands="predicate", infer=_infer_cond)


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
built_in(
    WHILE_LOOP,
    Kind.STRUCTURED,
    operands="*init",
    attrs={"carries": COUNT, "loop": COUNT},
    infer=_infer_carries,
)

# For how many iterations of the while_loop `loop` its gradient has storage. The session feeds it,
# and runs again with a larger value if that was too few.
loop_capacity: Builder = built_in(
    LOOP_CAPACITY,
    Kind.SOURCE,
    operands="",
    attrs={"loop": COUNT},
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
    end = len(results) - carries
    stacked = [TensorSpec(length + row.shape, row.dtype) for row in results[carries:end]]
    # Only a gradient reads the history, so it must not stop a long loop over a large carry.
    history = [stack_of_any_size(length[0], row) for row in results[end:]]
    return (*_infer_carries(*operands[:carries], results=results), *stacked, *history)


# Operands: the first carries, then the sequences. The body takes the carries and a row of each
# sequence, and gives the next carries and a row of each further output. A bounded scan has a last
# operand, the number of rows to visit; the other rows of its outputs are undefined.
built_in(
    SCAN,
    Kind.STRUCTURED,
    operands="*operands",
    attrs={"carries": COUNT, "length": SIZES, "reverse": FLAG, "bounded": FLAG},
    infer=_infer_scan,
)
