"""Choosing a few sweeps from which every entry of a pattern can be read directly.

Columns that share no row get one colour, and one forward sweep gives them all. Rows that share no
column likewise take one reverse sweep.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tensorplay.graph.dtypes import INT64, Array

# networkx needs the graph of the columns that share a row, and takes some microseconds an edge.
_MOST_EDGES = 20_000
_RECOLOURINGS, _MOST_RECOLOURED = 2, 1_000_000
_MOST_TRIES = 3
# What having sweeps of both modes costs besides, in sweeps.
_COST_OF_BOTH = 2


class Sweeps(NamedTuple):
    """A batch of sweeps in one mode, and the entries that are read from it."""

    is_forward: bool
    # For each element of x, or in reverse mode of y, the sweep that it is in; or -1 for none.
    colours: Array
    # The entries' positions in CSR order, and where each is in the flattened stack of results.
    entries: Array
    places: Array

    @property
    def size(self) -> int:
        """The number of sweeps."""
        return int(self.colours.max(initial=-1)) + 1


def jacobian_sweeps(pattern: csr_array, may_go_forward: bool) -> list[Sweeps]:
    """The fewest that were found: forward, reverse, or some of each for dense rows or columns."""
    rows, columns = _coordinates(pattern)
    splits = [np.zeros(pattern.nnz, bool)]
    if may_go_forward:
        splits = [*_short_lines(rows), *(~is_short for is_short in _short_lines(columns))]

    def least_cost(is_forward: Array) -> int:
        return _cost([_longest(rows[is_forward]), _longest(columns[~is_forward])])

    best: list[Sweeps] = []
    for split in sorted(splits, key=least_cost)[:_MOST_TRIES]:
        if best and _cost(each.size for each in best) <= least_cost(split):
            break
        found = [
            _sweeps(True, np.flatnonzero(split), rows, columns, pattern.shape),
            _sweeps(False, np.flatnonzero(~split), columns, rows, pattern.shape[::-1]),
        ]
        best = min(best or found, found, key=lambda both: _cost(each.size for each in both))
    return [each for each in best if each.size]


def symmetric_sweeps(pattern: csr_array, is_forward: bool) -> list[Sweeps]:
    """Of an entry and its mirror image, only the one in the column of lower colour is computed.

    So a dense row takes one sweep, with its column, and the result is exactly symmetric.
    """
    rows, columns = _coordinates(pattern)
    colours = _greedy(pattern, _longest_first(pattern), is_symmetric=True)
    is_mirrored = (colours[columns] - colours[rows]) * len(colours) + (columns - rows) > 0
    read, swept = np.where(is_mirrored, columns, rows), np.where(is_mirrored, rows, columns)
    places = colours[swept] * len(colours) + read
    return [Sweeps(is_forward, colours, np.arange(pattern.nnz), places)]


def _coordinates(pattern: csr_array) -> tuple[Array, Array]:
    rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    return rows, pattern.indices.astype(INT64)


def _longest(lines: Array) -> int:
    return int(np.bincount(lines).max(initial=0))


def _cost(counts: Iterable[int]) -> int:
    forward, reverse = counts
    return forward + reverse + _COST_OF_BOTH * bool(forward and reverse)


def _short_lines(lines: Array) -> Iterator[Array]:
    """Which entries are in short lines: all at first, and then by ever lower limits."""
    classes = _length_classes(np.bincount(lines))[lines]
    return (classes <= limit for limit in np.flatnonzero(np.bincount(classes))[::-1])


def _length_classes(lengths: Array) -> Array:
    """Lengths within a factor of two are alike."""
    return np.frexp(lengths)[1]


def _longest_first(matrix: csr_array) -> Array:
    """Like rows stay in their order, which is the best one for a band."""
    return np.argsort(-_length_classes(np.diff(matrix.indptr)), kind="stable")


def _sweeps(
    is_forward: bool, entries: Array, read: Array, swept: Array, shape: tuple[int, int]
) -> Sweeps:
    read, swept = read[entries], swept[entries]
    by_line = csr_array((np.ones(len(entries), bool), (swept, read)), shape[::-1])
    colours = _greedy(by_line, _longest_first(by_line))
    lengths = np.bincount(read)
    if colours.max(initial=-1) >= _longest(read):  # There may be a way with fewer.
        if lengths @ lengths <= 2 * _MOST_EDGES:
            colours = min(colours, _by_networkx(by_line), key=np.max)
        # Colouring again, colour by colour from the last, never takes more and often fewer.
        for _ in range(_RECOLOURINGS if len(entries) <= _MOST_RECOLOURED else 0):
            colours = _greedy(by_line, np.argsort(-colours, kind="stable"))
    return Sweeps(is_forward, colours, entries, colours[swept] * shape[0] + read)


def _by_networkx(lines: csr_array) -> Array:
    """The smallest-last order, which often saves colours on an irregular pattern."""
    import networkx

    shared = (lines @ lines.T).tocoo()
    graph = networkx.Graph()
    graph.add_nodes_from(np.flatnonzero(np.diff(lines.indptr)).tolist())
    graph.add_edges_from(np.transpose(shared.coords)[shared.row < shared.col].tolist())
    found = networkx.greedy_color(graph, strategy="smallest_last")
    return np.array([found.get(line, -1) for line in range(lines.shape[0])])


def _greedy(lines: csr_array, order: Array, is_symmetric: bool = False) -> Array:
    """Each row in turn takes the lowest colour that no row has with which it shares a column.

    With symmetry, a column constrains only the colours up to that of its own row. A set of colours
    is the bits of an int, so the time is linear in the entries, with no graph of rows to build.
    """
    is_used, colours = np.diff(lines.indptr) > 0, np.full(lines.shape[0], -1)
    if 4 * lines.nnz > 3 * int(is_used.sum()) * np.count_nonzero(np.bincount(lines.indices)):
        colours[is_used] = np.arange(is_used.sum())  # Nearly every pair shares a column.
        return colours
    starts = lines.indptr.tolist()
    taken, constrained = [0] * lines.shape[1], [-1] * lines.shape[1]
    for line in order[is_used[order]].tolist():
        crossing, forbidden = lines.indices[starts[line] : starts[line + 1]].tolist(), 0
        for other in crossing:
            forbidden |= taken[other] & constrained[other]
        lowest = ~forbidden & (forbidden + 1)
        for other in crossing:
            taken[other] |= lowest
        if is_symmetric:
            constrained[line] = 2 * lowest - 1
        colours[line] = lowest.bit_length() - 1
    return colours
