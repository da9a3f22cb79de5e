"""What attention's kernels share: their buffers, and the arithmetic of the softmax."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.codegen.library.calls import KernelPart, Operand
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.kernel_ir.builder import LANE, Builder, Number
from tensorplay.compiler.kernel_ir.elementary.exponential import exp_without_subnormals
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, DType

Index = Polynomial | int


class Problem(NamedTuple):
    """One node's sizes, and its kernels' buffers by name and in order."""

    buffers: dict[str, Operand]
    batch: Space
    queries: Extent
    keys: Extent
    # Of a query or a key, and of a value.
    features: int
    value_features: int
    is_causal: bool
    target: Target

    @property
    def dtype(self) -> DType:
        """The type of every buffer but a boolean mask."""
        return self.buffers["query"].dtype

    @property
    def widths(self) -> tuple[int, int]:
        """Both numbers of features."""
        return self.features, self.value_features

    def with_buffers(self, **shapes: Space) -> "Problem":
        """The same with further buffers, whose shapes start with the batch's axes."""
        added = {name: Operand((*self.batch, *own), self.dtype) for name, own in shapes.items()}
        return self._replace(buffers=self.buffers | added)


@dataclass(frozen=True)
class Table:
    """A matrix of real numbers. An index with `LANE` in it stands for a vector of them."""

    code: Builder
    buffer: int
    start: Polynomial
    steps: tuple[Polynomial, Polynomial]
    lanes: int

    @property
    def transposed(self) -> "Table":
        """A view of the same elements."""
        return replace(self, steps=self.steps[::-1])

    def corner(self, row: Index, column: Index = 0) -> "Table":
        """The part that starts at this row and column."""
        return replace(self, start=self._place(row, column))

    def get(self, row: Index, column: Index, mask: Number | None = None) -> Number:
        """The elements where the mask is true."""
        return self.code.load(self.buffer, self._place(row, column), self.lanes, mask)

    def put(self, row: Index, column: Index, value: Number, mask: Number | None = None) -> None:
        """Store what `get` would load."""
        place = self._place(row, column)
        self.code.store(self.buffer, place, value, self.lanes if LANE in place.atoms else 1, mask)

    def __getitem__(self, at: tuple[Index, Index]) -> Number:
        return self.get(*at)

    def __setitem__(self, at: tuple[Index, Index], value: Number) -> None:
        self.put(*at, value)

    def _place(self, row: Index, column: Index) -> Polynomial:
        return self.start + self.steps[0] * row + self.steps[1] * column


class AttentionKernel(MatrixKernel):
    """A kernel with tasks for each head, which is a matrix of the batch."""

    def __init__(self, problem: Problem, blocks: tuple[Extent, int]) -> None:
        super().__init__(list(problem.buffers.values()), problem.batch, blocks)
        self.problem = problem
        self.lanes = max(problem.target.vector_bytes // problem.dtype.itemsize, 1)
        self.queries, self.keys = self.extent(problem.queries), self.extent(problem.keys)
        self.has_mask = "mask" in problem.buffers

    def table(self, name: str) -> Table:
        """The head's matrix in a buffer. A mask's single row or column stands for all."""
        matrix = self.matrix(list(self.problem.buffers).index(name))
        steps = matrix.steps
        if name == "mask":
            rows, columns = self.problem.buffers[name].shape[-2:]
            steps = ZERO if rows == 1 else steps[0], ZERO if columns == 1 else ONE
        return Table(self.code, matrix.buffer, matrix.start, steps, self.lanes)

    def array(self, rows: int, columns: int) -> Table:
        """A matrix of the task's own, whose rows are whole vectors."""
        pitch = self.padded(columns)
        array = self.code.array(rows * pitch, self.problem.dtype)
        return Table(self.code, array, ZERO, (polynomial(pitch), ONE), self.lanes)

    def padded(self, count: int) -> int:
        """`count`, rounded up to whole vectors."""
        return -(-count // self.lanes) * self.lanes

    def over(
        self, stop: Index, step: int = 1, start: Index = 0
    ) -> Callable[[Callable[[Polynomial], None]], None]:
        """A decorator that writes its function as the body of a loop."""

        def write(act: Callable[[Polynomial], None]) -> None:
            self.code.loop(polynomial(start), polynomial(stop), step, (), lambda i, _: act(i))

        return write

    def number(self, value: float) -> Number:
        """A constant of the problem's type."""
        return self.code.literal(value, self.problem.dtype)

    def lowest(self) -> Number:
        """Where a running maximum starts. It is finite, so that a hidden score less it is -inf."""
        return self.number(float(np.finfo(self.problem.dtype).min))

    def keys_before(self, query: Polynomial) -> Polynomial:
        """How many keys the queries before this one may attend to, as far as causality goes."""
        return self.code.smaller(query, self.keys) if self.problem.is_causal else self.keys

    def as_bias(self, mask: Number) -> Number:
        """Elements of the mask, as what they add to a score."""
        return mask.select(self.number(0), -np.inf) if mask.dtype == BOOL else mask

    def weight(self, score: Number, shift: Number) -> Number:
        """`exp(score - shift)`. Scores of +inf share all the weight."""
        lowered = score.equals(np.inf).select(0, score - shift)
        has_own = self.problem.target.has_vector_maths
        return lowered.call("exp") if has_own else exp_without_subnormals(lowered)

    def normalised(self, weighted: Number, total: Number) -> Number:
        """A query's result. It is 0 if the mask hides every key."""
        return total.equals(0).select(0, weighted / total) if self.has_mask else weighted / total

    def statistics(self, largest: Number, total: Number) -> Sequence[Number]:
        """The op's shift and total, from a query's largest score and the total under that."""
        shift = total.equals(0).select(0, largest.call("ceil"))
        return shift, total * self.weight(largest, shift)

    def weight_and_slope(
        self, score: Number, slope: Number, mean_slope: Number, shift: Number, scale: Number
    ) -> tuple[Number, Number]:
        """A pair's weight and its score's gradient, from the weight's. `scale` is 1 / total."""
        is_live = score.differs(-np.inf) & scale.differs(np.inf)
        weight = self.weight(score, shift) * scale
        return is_live.select(weight, 0), is_live.select(weight * (slope - mean_slope), 0)

    def finished(self, products: int) -> KernelPart:
        """The kernel, if for each pair it does the work of so many of attention's products."""
        width = (self.problem.features + self.problem.value_features) // 2 + 1
        return self.finish(self.queries * self.keys * (-(-products * width // self.lanes) + 4))


def biased(score: Number, bias: Number) -> Number:
    """Their sum, in which a bias of -inf hides even a NaN."""
    return bias.equals(-np.inf).select(bias, score + bias)


def larger(score: Number, largest: Number) -> Number:
    """A running maximum. It passes over a NaN, which reaches the result through its weight."""
    return (score > largest).select(score, largest)


def finite(x: Number) -> Number:
    """x, or 0 in place of a NaN or an infinity, for a product in which it may be hidden."""
    return (abs(x) < np.inf).select(x, 0)
