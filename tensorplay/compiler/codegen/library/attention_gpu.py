"""Attention on a GPU: a work-group takes a block of queries, or for the keys' gradients, of keys.

Each sum belongs to one work-item, so none depends on the order in which they run.
"""

from functools import cache, reduce

import numpy as np

from tensorplay.compiler.codegen.library.attention_groups import Group, GroupKernel, Share
from tensorplay.compiler.codegen.library.attention_writer import Problem, finite, larger
from tensorplay.compiler.codegen.library.calls import KernelPart, LibraryCall
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import Polynomial

# In place of a weight, for a pair that must add nothing: a weight of 0 would pass a NaN on.
_HIDDEN = -1


def _add_unless_hidden(weight: Number, element: Number, total: Number) -> Number:
    return weight.equals(_HIDDEN).select(total, weight.fma(element, total))


def _raised(largest: Number, score: Number) -> Number:
    return larger(score, largest)


def forward(problem: Problem, *group: int) -> LibraryCall:
    """The online softmax: a query's sums are scaled down whenever its largest score grows.

    An item keeps the total of its own weights, and those of a query are added at the end.
    """
    kernel = GroupKernel(problem, Group(*group))
    rows = kernel.group.rows

    def take_in(first: Polynomial, state: Share) -> Share:
        before, totals, sums = state[:rows], state[rows : 2 * rows], state[2 * rows :]
        scores = kernel.scores(first)
        own = [reduce(_raised, row, kernel.lowest()) for row in kernel.by_row(scores)]
        largest = kernel.across(own, before, _raised)
        factors = list(map(kernel.weight, before, largest))
        weights = [kernel.weight(*each) for each in kernel.with_rows(scores, largest)]
        added = [reduce(Number.__add__, row) for row in kernel.by_row(weights)]
        totals = list(map(Number.fma, totals, factors, added))
        marked = [
            score.equals(-np.inf).select(_HIDDEN, weight)
            for score, weight in zip(scores, weights, strict=True)
        ]
        sums = [x * factor for x, factor in kernel.with_rows(sums, factors)]
        sums = kernel.accumulated(sums, marked, "value", first, _add_unless_hidden)
        return [*largest, *totals, *sums]

    start = [*[kernel.lowest()] * rows, *kernel.zeros(1), *kernel.zeros(problem.value_features)]
    state = kernel.over_blocks(start, take_in)
    totals = kernel.across(state[rows : 2 * rows], kernel.zeros(1), Number.__add__)
    sums = kernel.with_rows(state[2 * rows :], totals)
    kernel.store("result", [kernel.normalised(*each) for each in sums])
    statistics = zip(*map(kernel.statistics, state[:rows], totals), strict=True)
    for name, share in zip(("shift", "total"), statistics, strict=True):
        kernel.store(name, share)
    return LibraryCall((kernel.finished(products=2),))


def backward(problem: Problem, *group: int) -> LibraryCall:
    """Two kernels, which each compute the weights again."""
    writers = _gradient_of_query, _gradients_of_key_and_value
    return LibraryCall(tuple(write(problem, Group(*group)) for write in writers))


def _weights_and_slopes(kernel: GroupKernel, first: Polynomial) -> tuple[Share, Share]:
    """The weights of an item's pairs in a block, and their scores' gradients."""

    @cache
    def statistics(query: Polynomial) -> Share:
        i = kernel.code.smaller(query, kernel.queries - 1)
        mean_slope, shift, total = (kernel.table(x)[i, 0] for x in ("mean_slope", "shift", "total"))
        return mean_slope, shift, 1 / total

    scores = kernel.scores(first)
    products = kernel.products("grad", "value", first, kernel.problem.value_features)
    terms = [
        kernel.weight_and_slope(score, product, *statistics(pair.query))
        for score, product, pair in zip(scores, products, kernel.pairs(first), strict=True)
    ]
    return [weight for weight, _ in terms], [slope for _, slope in terms]


def _gradient_of_query(problem: Problem, group: Group) -> KernelPart:
    kernel = GroupKernel(problem, group)

    def take_in(first: Polynomial, sums: Share) -> Share:
        _, slopes = _weights_and_slopes(kernel, first)
        return kernel.accumulated(sums, slopes, "key", first, change=finite)

    kernel.store("of_query", kernel.over_blocks(kernel.zeros(problem.features), take_in))
    return kernel.finished(products=3)


def _gradients_of_key_and_value(problem: Problem, group: Group) -> KernelPart:
    kernel = GroupKernel(problem, group, owns_keys=True)
    of_key, of_value = map(kernel.zeros, problem.widths)
    count = len(of_key)

    def take_in(first: Polynomial, sums: Share) -> Share:
        weights, slopes = _weights_and_slopes(kernel, first)
        marked = [
            pair.is_possible.select(weight, _HIDDEN)
            for pair, weight in zip(kernel.pairs(first), weights, strict=True)
        ]
        return [
            *kernel.accumulated(sums[:count], slopes, "query", first, change=finite),
            *kernel.accumulated(sums[count:], marked, "grad", first, _add_unless_hidden),
        ]

    sums = kernel.over_blocks([*of_key, *of_value], take_in)
    kernel.store("of_key", sums[:count])
    kernel.store("of_value", sums[count:])
    return kernel.finished(products=4)
