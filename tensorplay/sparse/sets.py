"""Sets of input elements, each named by an integer.

A tensor's dependence on x is an array of such names, one for each element. So a view only moves
names, and only an op that combines different sets makes new ones.

A set that grows large is stored once, as a *hub*, which later sets hold as one member. That keeps
the cost of `x - mean(x)` linear, unless the final pattern really is dense.
"""

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from tensorplay.graph.dtypes import BOOL, INT64, Array
from tensorplay.graph.errors import ShapeError
from tensorplay.registry.ops import index_ranges

# Two names of the empty set: for an element that is always 0, and for any other constant in x.
# The first is what padding fills in, and the largest of some names is empty only if all are.
ZERO, FIXED = 0, 1
FIRST_SET = 2

MOST_ENTRIES = 2**27
_LARGEST_PLAIN_SET = 32


class _Growing:
    """An array of integers that is appended to."""

    def __init__(self, start: Array) -> None:
        self.items, self.size = start, len(start)

    def extend(self, more: Array) -> None:
        end = self.size + len(more)
        if end > len(self.items):
            self.items = np.concatenate([self.items[: self.size], np.empty(end, self.items.dtype)])
        self.items[self.size : end], self.size = more, end


class Sets:
    """All the sets of one analysis. Their members are *atoms*: sets that hold only themselves."""

    def __init__(self) -> None:
        self._starts = _Growing(np.zeros(FIRST_SET + 1, INT64))
        self._members = _Growing(np.zeros(0, INT64))
        # Pairs of a hub and an atom that it stands for. They may form cycles.
        self._hubs, self._contents = (_Growing(np.zeros(0, INT64)) for _ in range(2))

    def __len__(self) -> int:
        return self._starts.size - 1

    def atoms(self, shape: tuple[int, ...]) -> Array:
        """New atoms, with consecutive names."""
        count = np.prod(shape, dtype=INT64)
        return self._add(len(self) + np.arange(count), np.ones(count, INT64)).reshape(shape)

    def include(self, hubs: Array, names: Array) -> None:
        """Make each atom stand also for the set at the same position."""
        owners, members = self._pairs(hubs.ravel(), np.broadcast_to(names, hubs.shape).ravel())
        self._hubs.extend(owners)
        self._contents.extend(members)

    def union(self, groups: Array, names: Array, count: int) -> Array:
        """For each of `count` groups, the union of its sets. That of none is `ZERO`."""
        largest, smallest = np.zeros(count, INT64), np.full(count, len(self))
        np.maximum.at(largest, groups, names)
        np.minimum.at(smallest, groups, np.where(names < FIRST_SET, len(self), names))
        is_mixed = smallest < largest
        if is_mixed.any():
            chosen = is_mixed[groups]
            largest[is_mixed] = self._merged(*self._pairs(groups[chosen], names[chosen]))
        return largest

    def union_of_rows(self, groups: Array, rows: Array, count: int) -> Array:
        """`union` for each column of a matrix of names, with a group for each row."""
        width = rows.shape[1]
        places = groups[:, None] * width + np.arange(width)
        return self.union(places.ravel(), rows.ravel(), count * width).reshape(count, width)

    def expanded(self, names: Array, first_hub: int) -> csr_array:
        """The atoms of each set, as a row. Hubs from `first_hub` on give way to their contents."""
        hubs, contents = (each.items[: each.size] for each in (self._hubs, self._contents))
        is_recent, total = hubs >= first_hub, len(self)
        opening = _matrix(hubs[is_recent], contents[is_recent], (total, total))
        sizes = np.diff(opening.indptr)
        reached = _matrix(*self._pairs(np.arange(len(names)), names), (len(names), total))
        found: list[csr_array] = []
        opened = csr_array(reached.shape, dtype=BOOL)
        while True:
            is_hub = sizes[reached.indices] > 0
            found = _with_another(found, _selected(reached, ~is_hub))
            fresh = _selected(reached, is_hub) > opened
            if not fresh.nnz:
                return sum(found[1:], found[0])
            _require_few(fresh, sizes)
            reached, opened = fresh @ opening, opened + fresh

    def _pairs(self, owners: Array, names: Array) -> tuple[Array, Array]:
        """The members of some sets, and beside each the owner of its set."""
        starts = self._starts.items[names]
        lengths = self._starts.items[names + 1] - starts
        return owners.repeat(lengths), self._members.items[index_ranges(starts, lengths)]

    def _merged(self, groups: Array, members: Array) -> Array:
        """A new set for each distinct group, in order."""
        keys = groups * len(self) + members
        keys.sort()
        groups, members = np.divmod(keys[_run_starts(keys)], len(self))
        firsts = _run_starts(groups)
        lengths = np.diff(firsts, append=len(groups))
        is_large = lengths > _LARGEST_PLAIN_SET
        if not is_large.any():
            return self._add(members, lengths)
        names, in_large = np.empty(len(lengths), INT64), is_large.repeat(lengths)
        names[~is_large] = self._add(members[~in_large], lengths[~is_large])
        names[is_large] = self.atoms((int(is_large.sum()),))
        self.include(names.repeat(lengths)[in_large], members[in_large])
        return names

    def _add(self, members: Array, lengths: Array) -> Array:
        names = len(self) + np.arange(len(lengths))
        self._starts.extend(self._members.size + lengths.cumsum())
        self._members.extend(members)
        return names


def _run_starts(values: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))


def _matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    return scipy.sparse.coo_array((np.ones(len(rows), BOOL), (rows, columns)), shape).tocsr()


def _selected(matrix: csr_array, is_kept: Array) -> csr_array:
    starts = np.concatenate([[0], is_kept.cumsum()])[matrix.indptr]
    return csr_array((matrix.data[is_kept], matrix.indices[is_kept], starts), matrix.shape)


def _with_another(parts: list[csr_array], part: csr_array) -> list[csr_array]:
    """Parts of a union. Those of like size are merged, so no entry is copied many times."""
    while parts and parts[-1].nnz <= 2 * part.nnz:
        part = parts.pop() + part
    require_few_entries(part.nnz)
    return [*parts, part]


def _require_few(hubs: csr_array, sizes: Array) -> None:
    """Each row will have at least the members of its largest hub."""
    firsts = hubs.indptr[:-1][np.diff(hubs.indptr) > 0]
    require_few_entries(int(np.maximum.reduceat(sizes[hubs.indices], firsts).sum(dtype=INT64)))


def require_few_entries(count: int) -> None:
    """Raise for a pattern that is too large to be stored and coloured."""
    if count > MOST_ENTRIES:
        raise ShapeError(
            f"the pattern has {count} entries or more, and the limit is {MOST_ENTRIES}; "
            "multiply by the derivative without forming it, with tp.jvp, tp.gradients or tp.hvp"
        )
