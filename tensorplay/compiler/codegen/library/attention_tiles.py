"""Attention on a processor with vectors, a block of scores at a time.

Forwards, each query keeps the largest score so far, and its sums are scaled down when that grows
(the online softmax). Backwards, each block's weights are computed again from the shift and total.
"""

from collections.abc import Sequence

import numpy as np

from tensorplay.compiler.codegen.library.attention_blocks import KEYS, BlockKernel, Sink, Span
from tensorplay.compiler.codegen.library.attention_writer import Problem, Table, finite, larger
from tensorplay.compiler.codegen.library.calls import KernelPart, LibraryCall
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, polynomial
from tensorplay.graph.dtypes import BOOL


def forward(problem: Problem, width: int) -> LibraryCall:
    """A task takes `width` queries of one head."""
    kernel = BlockKernel(problem, width, (problem.queries, width))
    queries, features = kernel.query_block(kernel.block_start), problem.value_features
    query_columns = kernel.pack("query", queries, problem.features)[1]
    softmax, sums = _OnlineSoftmax(kernel), kernel.array(kernel.padded(features), width)
    kernel.clear(sums, kernel.padded(features), width)

    def add(feature: Polynomial, i: Polynomial, term: Number, _: Number | None) -> None:
        sums[feature, i] = sums[feature, i].fma(softmax.factors[0, i], term)

    @kernel.each_block(queries, query_columns)
    def _(keys: Span) -> None:
        softmax.take_in(keys)
        value = kernel.table("value").corner(keys.first)
        safe, has_others = _finite_part(kernel, value, keys, features)
        kernel.multiply(safe.transposed, softmax.weights, (features, keys.length, width), add)
        kernel.code.only_if(has_others, lambda: _add_other_values(kernel, value, keys, sums))

    @kernel.over(features)
    def _(feature: Polynomial) -> None:
        for i in kernel.columns:
            sums[feature, i] = kernel.normalised(sums[feature, i], softmax.totals[0, i])

    kernel.unpack(sums, "result", queries, features)
    shifts, totals = (kernel.table(name).corner(queries.first) for name in ("shift", "total"))
    for i, exists in kernel.query_vectors(queries):
        shift, total = kernel.statistics(softmax.largest[0, i], softmax.totals[0, i])
        shifts.put(i, 0, shift, exists)
        totals.put(i, 0, total, exists)
    return LibraryCall((kernel.finished(products=2),))


class _OnlineSoftmax:
    """For each query, its largest score so far and the total of the weights under that."""

    def __init__(self, kernel: BlockKernel) -> None:
        self._kernel = kernel
        # The factors are those by which the latest block has scaled the earlier ones down.
        self.largest, self.totals, self.factors = (kernel.array(1, kernel.width) for _ in range(3))
        self.weights = kernel.array(KEYS, kernel.width)
        for i in kernel.columns:
            self.largest[0, i], self.totals[0, i] = kernel.lowest(), kernel.number(0)

    def take_in(self, keys: Span) -> None:
        """Turn a block's scores into weights."""
        kernel, scores, columns = self._kernel, self._kernel.scores, self._kernel.columns

        def raised(j: Polynomial, so_far: Sequence[Number]) -> list[Number]:
            return [larger(scores[j, i], x) for i, x in zip(columns, so_far, strict=True)]

        before = [self.largest[0, i] for i in columns]
        after = kernel.code.loop(ZERO, keys.length, 1, before, raised, KEYS)
        for i, old, new in zip(columns, before, after, strict=True):
            self.largest[0, i], self.factors[0, i] = new, kernel.weight(old, new)

        def weigh(i: Polynomial, _: Number | None) -> None:
            largest = self.largest[0, i]

            def added(j: Polynomial, total: Number) -> Number:
                self.weights[j, i] = weight = kernel.weight(scores[j, i], largest)
                return total + weight

            total = kernel.fold(ZERO, keys.length, kernel.number(0).splat(kernel.lanes), added)
            self.totals[0, i] = self.totals[0, i].fma(self.factors[0, i], total)

        kernel.each_vector(kernel.width, weigh)


def _finite_part(
    kernel: BlockKernel, source: Table, keys: Span, features: int
) -> tuple[Table, Number]:
    """A copy of some keys' rows with 0 for what is not finite, and whether there was any such."""
    copy, found = kernel.array(KEYS, features), kernel.code.literal(False, BOOL)

    def row(j: Polynomial, so_far: Number) -> Number:
        for columns, mask in kernel.vectors(features):
            vector = source.get(j, columns, mask)
            copy[j, columns] = safe = finite(vector)
            so_far |= safe.differs(vector)
        return so_far

    return copy, kernel.fold(ZERO, keys.length, found.splat(kernel.lanes), row).any()


def _add_other_values(kernel: BlockKernel, value: Table, keys: Span, sums: Table) -> None:
    """Add each value that is not finite to the sums of the queries that it is not hidden from."""

    @kernel.over(keys.length)
    def _(j: Polynomial) -> None:
        @kernel.over(kernel.problem.value_features)
        def _(feature: Polynomial) -> None:
            element = value[j, feature]

            def add(i: Polynomial, _: Number | None) -> None:
                sums[feature, i] += kernel.scores[j, i].equals(-np.inf).select(0, element)

            is_other = finite(element).differs(element)
            kernel.code.only_if(is_other, lambda: kernel.each_vector(kernel.width, add))


def backward(problem: Problem, width: int, parts: int) -> LibraryCall:
    """A task takes one in `parts` of a head's blocks of queries.

    Every query adds to the gradients of the keys and values. So each part has sums of its own, and
    a second kernel adds those in order.
    """
    if parts == 1:
        return LibraryCall((_gradients(problem, width, parts),))
    shared = problem.with_buffers(
        parts_of_key=(parts, problem.keys, problem.features),
        parts_of_value=(parts, problem.keys, problem.value_features),
    )
    kernels = _gradients(shared, width, parts), _sum_of_parts(shared, parts)
    return LibraryCall(kernels, scratch=tuple(shared.buffers.values())[-2:])


def _gradients(problem: Problem, width: int, parts: int) -> KernelPart:
    kernel = BlockKernel(problem, width, (parts, 1))
    part, features, value_features = kernel.block_start, problem.features, problem.value_features
    of_key, of_value = (
        kernel.table(name) if parts == 1 else _part_of(kernel, name, part, parts)
        for name in ("of_key", "of_value")
    )
    kernel.clear(of_key, kernel.keys, features)
    kernel.clear(of_value, kernel.keys, value_features)

    @kernel.over(kernel.queries, parts * width, part * width)
    def _(skipped: Polynomial) -> None:
        _gradients_of_queries(kernel, kernel.query_block(skipped), of_key, of_value)

    return kernel.finished(products=5)


def _gradients_of_queries(
    kernel: BlockKernel, queries: Span, of_key: Table, of_value: Table
) -> None:
    """The gradient of a block of queries, and what they add to those of the keys and values."""
    width, features, value_features = kernel.width, *kernel.problem.widths
    query, query_columns = kernel.pack("query", queries, features)
    kernel.copy(query, query, (queries.length, kernel.padded(features)), finite)
    grad, grad_columns = kernel.pack("grad", queries, value_features)
    of_query, statistics = kernel.array(kernel.padded(features), width), kernel.array(3, width)
    kernel.clear(of_query, kernel.padded(features), width)
    for row, name in enumerate(("mean_slope", "shift", "total")):
        for i, exists in kernel.query_vectors(queries):
            loaded = kernel.table(name).get(queries.first + i, 0, exists)
            statistics[row, i] = 1 / loaded if name == "total" else loaded

    @kernel.each_block(queries, query_columns)
    def _(keys: Span) -> None:
        # The weights take the place of the scores, and the scores' gradients that of the weights'.
        weights, slopes = kernel.scores, kernel.array(KEYS, width)
        key, value = (kernel.table(name).corner(keys.first) for name in ("key", "value"))
        kernel.multiply(value, grad_columns, (keys.length, value_features, width), slopes.put)

        def through_softmax(i: Polynomial, _mask: Number | None) -> None:
            own = [statistics[row, i] for row in range(3)]

            @kernel.over(keys.length)
            def _(j: Polynomial) -> None:
                pair = kernel.weight_and_slope(weights[j, i], slopes[j, i], *own)
                weights[j, i], slopes[j, i] = pair

        kernel.each_vector(width, through_softmax)
        sizes = keys.length, queries.length
        kernel.multiply(weights, grad, (*sizes, value_features), _adding(of_value, keys.first))
        kernel.multiply(slopes, query, (*sizes, features), _adding(of_key, keys.first))
        safe = _finite_part(kernel, key, keys, features)[0]
        kernel.multiply(safe.transposed, slopes, (features, keys.length, width), _adding(of_query))

    kernel.unpack(of_query, "of_query", queries, features)


def _adding(table: Table, first_row: Polynomial = ZERO) -> Sink:
    rows = table.corner(first_row)
    return lambda i, j, term, mask: rows.put(i, j, rows.get(i, j, mask) + term, mask)


def _part_of(kernel: BlockKernel, name: str, part: Polynomial, parts: int) -> Table:
    """One part's sums for a gradient."""
    buffers = kernel.problem.buffers
    pitch = kernel.extent(buffers[name].shape[-1])
    start = (kernel.position * parts + part) * kernel.keys * pitch
    number = list(buffers).index(f"parts_{name}")
    return Table(kernel.code, number, start, (pitch, ONE), kernel.lanes)


def _sum_of_parts(problem: Problem, parts: int) -> KernelPart:
    kernel = BlockKernel(problem, 0, (problem.keys, KEYS))
    stop = kernel.code.smaller(kernel.block_start + KEYS, kernel.keys)

    @kernel.over(stop, 1, kernel.block_start)
    def _(j: Polynomial) -> None:
        for name, features in zip(("of_key", "of_value"), problem.widths, strict=True):
            terms = [_part_of(kernel, name, polynomial(part), parts) for part in range(parts)]
            for columns, mask in kernel.vectors(features):
                first, *others = (term.get(j, columns, mask) for term in terms)
                kernel.table(name).put(j, columns, sum(others, first), mask)

    return kernel.finish(kernel.keys * (parts * sum(problem.widths)))
