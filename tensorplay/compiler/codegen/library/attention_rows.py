"""Attention on a GPU: a work-item takes one query, or for the gradients of a key, one key.

Neighbouring items read the same rows of the other side at the same time, and no two write to one
place, so no sum depends on the order in which they run.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tensorplay.compiler.codegen.library.attention_writer import (
    AttentionKernel,
    Problem,
    Table,
    biased,
    finite,
    larger,
)
from tensorplay.compiler.codegen.library.calls import KernelPart, LibraryCall
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial


class _RowKernel(AttentionKernel):
    """A kernel with a task for each of some rows of each head."""

    def __init__(self, problem: Problem, rows: Extent) -> None:
        super().__init__(problem, (rows, 1))
        self.row = self.block_start

    def private(self, features: int, element: Callable[[Polynomial], Number]) -> Table:
        """A row of the task's own."""
        row = self.array(1, features)
        self.over(features)(lambda d: row.put(0, d, element(d)))
        return row

    def own(self, name: str, features: int) -> Table:
        """A private copy of the task's row of a buffer."""
        return self.private(features, lambda d: self.table(name)[self.row, d])

    def zeros(self, features: int) -> Table:
        """A private row of sums."""
        return self.private(features, lambda _: self.number(0))

    def store(self, name: str, features: int, element: Callable[[Polynomial], Number]) -> None:
        """Write the task's row of a buffer."""
        self.over(features)(lambda d: self.table(name).put(self.row, d, element(d)))

    def dot(self, a: Table, b: Table, features: int) -> Number:
        """The product of two tables' first rows."""
        stop = polynomial(features)
        return self.fold(ZERO, stop, self.number(0), lambda d, total: a[0, d].fma(b[0, d], total))

    def score(self, query: Table, key: Table, i: Polynomial, j: Polynomial) -> Number:
        """The score of query i and key j, which is -inf if the mask hides the pair."""
        if not self.has_mask:
            return self.dot(query, key, self.problem.features)
        bias = self.as_bias(self.table("mask")[i, j])
        return self.code.when(
            bias.differs(-np.inf),
            bias,
            lambda: biased(self.dot(query, key, self.problem.features), bias),
        )

    def gradient_terms(
        self, i: Polynomial, j: Polynomial, query: Table, key: Table, value: Table, grad: Table
    ) -> tuple[Number, Number]:
        """The weight of query i and key j, and their score's gradient."""
        mean_slope, shift, total = (self.table(x)[i, 0] for x in ("mean_slope", "shift", "total"))
        slope = self.dot(grad, value, self.problem.value_features)
        score = self.score(query, key, i, j)
        return self.weight_and_slope(score, slope, mean_slope, shift, 1 / total)

    def add(self, sums: Table, factor: Number, row: Table, features: int) -> None:
        """Add a multiple of the finite part of a row."""
        self.over(features)(lambda d: sums.put(0, d, factor.fma(finite(row[0, d]), sums[0, d])))


def forward(problem: Problem) -> LibraryCall:
    """The online softmax: a query's sums are scaled down whenever its largest score grows."""
    kernel, features = _RowKernel(problem, problem.queries), problem.value_features
    i, query, sums = kernel.row, kernel.own("query", problem.features), kernel.zeros(features)
    key, value = kernel.table("key"), kernel.table("value")

    def take_in(j: Polynomial, state: Sequence[Number]) -> list[Number]:
        score = kernel.score(query, key.corner(j), i, j)
        largest = larger(score, state[0])
        factor, weight = kernel.weight(state[0], largest), kernel.weight(score, largest)

        def add(d: Polynomial) -> None:
            sums[0, d] = weight.fma(value[j, d], sums[0, d] * factor)

        kernel.code.only_if(score.differs(-np.inf), lambda: kernel.over(features)(add))
        return [largest, state[1].fma(factor, weight)]

    start = [kernel.lowest(), kernel.number(0)]
    largest, total = kernel.code.loop(ZERO, kernel.keys_before(i + 1), 1, start, take_in)
    kernel.store("result", features, lambda d: kernel.normalised(sums[0, d], total))
    kernel.table("shift")[i, 0], kernel.table("total")[i, 0] = kernel.statistics(largest, total)
    return LibraryCall((kernel.finished(products=2),))


def backward(problem: Problem) -> LibraryCall:
    """Two kernels, which each compute the weights again."""
    return LibraryCall((_gradient_of_query(problem), _gradients_of_key_and_value(problem)))


def _gradient_of_query(problem: Problem) -> KernelPart:
    kernel, (features, value_features) = _RowKernel(problem, problem.queries), problem.widths
    query, grad = kernel.own("query", features), kernel.own("grad", value_features)
    sums, keys, values = kernel.zeros(features), kernel.table("key"), kernel.table("value")

    @kernel.over(kernel.keys_before(kernel.row + 1))
    def _(j: Polynomial) -> None:
        key = keys.corner(j)
        _, slope = kernel.gradient_terms(kernel.row, j, query, key, values.corner(j), grad)
        kernel.add(sums, slope, key, features)

    kernel.store("of_query", features, lambda d: sums[0, d])
    return kernel.finished(products=3)


def _gradients_of_key_and_value(problem: Problem) -> KernelPart:
    kernel, (features, value_features) = _RowKernel(problem, problem.keys), problem.widths
    key, value = kernel.own("key", features), kernel.own("value", value_features)
    of_key, of_value = kernel.zeros(features), kernel.zeros(value_features)
    queries, grads = kernel.table("query"), kernel.table("grad")

    @kernel.over(kernel.queries, 1, kernel.row if problem.is_causal else 0)
    def _(i: Polynomial) -> None:
        query, grad = queries.corner(i), grads.corner(i)
        weight, slope = kernel.gradient_terms(i, kernel.row, query, key, value, grad)
        kernel.add(of_key, slope, query, features)

        @kernel.over(value_features)
        def _(d: Polynomial) -> None:
            of_value[0, d] = weight.fma(grad[0, d], of_value[0, d])

    kernel.store("of_key", features, lambda d: of_key[0, d])
    kernel.store("of_value", value_features, lambda d: of_value[0, d])
    return kernel.finished(products=4)
