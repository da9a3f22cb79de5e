"""Batches of NumPy arrays, ready to feed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import is_array
from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from tensorplay.graph.nesting import flatten, leaves_like, unflatten
from tensorplay.graph.shapes import as_integer

__all__ = ["DataLoader"]


class DataLoader:
    """An iterable of batches. Each pass over it is an epoch, in a new order if it shuffles.

    Parameters
    ----------
    source
        An array, or a tuple or dict of arrays, with an example in each row; a list or a dataset of
        examples; or any iterable of examples. One that has a `batch_size`, as PyTorch's loaders do,
        gives batches, which are cut up again. Examples may nest, and a batch nests as they do.
    batch_size
        By default the source's own, or 1.
    shuffle, seed
        Whether each epoch has a random order. That follows from the seed and the attribute `epoch`
        alone, so set `epoch` to resume.
    buffer_size
        What can only be iterated is shuffled through a buffer of this many examples.
    drop_last
        Whether to leave out a last batch that is smaller.
    shard
        (rank, size): this loader's equal share of each batch. What does not divide is left out.

    Examples
    --------
    >>> for x, y in tp.utils.data.DataLoader((np.arange(3), np.arange(3) ** 2), batch_size=2):
    ...     print(x, y)
    [0 1] [0 1]
    [2] [4]
    """

    def __init__(
        self,
        source: Nested,
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        buffer_size: int = 10_000,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        self.epoch, self._has_begun = 0, False
        sampler = getattr(source, "batch_sampler", None)
        own = getattr(source, "batch_size", None) or getattr(sampler, "batch_size", None)
        self._is_batched = isinstance(own, int) or sampler is not None
        own = own if isinstance(own, int) else 1
        if not (isinstance(shard, tuple | list) and len(shard) == 2):
            raise ArgumentTypeError(f"shard must be (rank, size), not {shard!r}")
        self._rows = _at_least(own if batch_size is None else batch_size, 1, "batch_size")
        self._buffer_size = _at_least(buffer_size, 1, "buffer_size")
        self._rank = _at_least(shard[0], 0, "a rank")
        self._ranks = _at_least(shard[1], self._rank + 1, "the number of ranks")
        if self._rows % self._ranks or (shuffle and seed is None and self._ranks > 1):
            raise ArgumentError(
                "shards need a batch_size that they divide, and one seed to shuffle by"
            )
        self._seed: Any = np.random.SeedSequence(
            None if seed is None else _at_least(seed, 0, "seed")
        ).entropy
        self._shuffle, self._drop_last = shuffle, drop_last
        self._source = _as_columns(source) if _is_table(source) else source
        self._columns = _equal_rows(flatten(self._source)[0]) if _is_table(source) else []
        self._is_indexed = not (self._is_batched or self._columns) and _can_be_indexed(source)
        if not (self._columns or self._is_indexed or isinstance(source, Iterable)):
            raise ArgumentTypeError(f"expected arrays, a dataset or an iterable, not {source!r}")

    @property
    def batch_size(self) -> int:
        """The examples in each whole batch that it gives."""
        return self._rows // self._ranks

    def __len__(self) -> int:
        if not (self._columns or self._is_indexed):
            raise ArgumentTypeError(
                "the source is only iterable, so its number of batches is unknown"
            )
        whole, rest = divmod(self._count(), self._rows)
        return whole + (rest >= self._ranks and not self._drop_last)

    def __iter__(self) -> Iterator[Nested]:
        if self._has_begun and isinstance(self._source, Iterator):
            raise StateError(
                "the source is an iterator, and is used up; pass a list for several epochs"
            )
        rng = np.random.default_rng([self._seed, self.epoch])
        self.epoch, self._has_begun = self.epoch + 1, True
        if not (self._columns or self._is_indexed):
            examples = self._examples()
            chosen = self._shares(
                _buffered(examples, self._buffer_size, rng) if self._shuffle else examples
            )
            return map(_stacked, chosen)
        order = rng.permutation(self._count()).tolist() if self._shuffle else range(self._count())
        return map(self._at, self._shares(iter(order)))

    def _count(self) -> int:
        return len(self._columns[0] if self._columns else self._source)

    def _shares(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        smallest = self._rows if self._drop_last else self._ranks
        while len(batch := list(itertools.islice(items, self._rows))) >= smallest:
            share = len(batch) // self._ranks
            yield batch[self._rank * share :][:share]

    def _at(self, positions: list[int]) -> Any:
        if self._columns:
            return unflatten(
                flatten(self._source)[1], [column[positions] for column in self._columns]
            )
        return _stacked([self._source[position] for position in positions])

    def _examples(self) -> Iterator[Any]:
        for item in self._source:
            leaves, structure = flatten(item)
            # Copies, since a source may fill the same array again for its next item.
            copies = [as_array(leaf).copy() for leaf in leaves]
            rows = zip(*_equal_rows(copies), strict=True) if self._is_batched else [copies]
            yield from (unflatten(structure, row) for row in rows)


def _at_least(value: Any, lowest: int, what: str) -> int:
    if as_integer(value, what) < lowest:
        raise ArgumentError(f"{what} must be at least {lowest}, not {value}")
    return int(value)


def _can_be_indexed(source: Any) -> bool:
    """PyTorch's iterable datasets inherit a `__getitem__` that only raises."""
    if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        return False
    try:
        if hasattr(source, "__iter__") and len(source):
            source[0]
    except NotImplementedError:
        return False
    return True


def _is_table(source: Any) -> bool:
    return isinstance(source, tuple | dict) or is_array(source) or hasattr(source, "__dlpack__")


def _as_columns(table: Any) -> Any:
    """A table with arrays for its leaves. In a table, a list is a column."""
    if isinstance(table, dict):
        return {name: _as_columns(column) for name, column in table.items()}
    if isinstance(table, tuple):
        return getattr(table, "_make", tuple)(map(_as_columns, table))
    return as_array(table)


def _equal_rows(leaves: list[Any]) -> list[Array]:
    arrays = list(map(as_array, leaves))
    if len({array.shape[:1] for array in arrays}) != 1 or not arrays[0].ndim:
        shapes = ", ".join(str(array.shape) for array in arrays[:6])
        raise ShapeError(f"expected arrays with equally many rows, not shapes {shapes}")
    return arrays


def _buffered(examples: Iterator[Any], size: int, rng: np.random.Generator) -> Iterator[Any]:
    buffer = list(itertools.islice(examples, size))
    for example in examples:
        position = int(rng.integers(len(buffer)))
        yield buffer[position]
        buffer[position] = example
    yield from (buffer[position] for position in rng.permutation(len(buffer)))


def _stacked(examples: list[Any]) -> Any:
    structure = flatten(examples[0])[1]
    rows = [leaves_like(structure, example) for example in examples]
    if any(row is None for row in rows):
        raise ArgumentError("the examples of a batch must be nested alike")
    columns = [list(map(as_array, column)) for column in zip(*rows, strict=True)]
    for column in columns:
        if len(shapes := {array.shape for array in column}) > 1:
            raise ShapeError(
                f"the examples of a batch must have one shape, not {sorted(shapes)}; pad them"
            )
    return unflatten(structure, map(np.stack, columns))
