"""The tensor IR, in SSA form: real primitives with one result each, on symbolic shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.graph.dtypes import DType
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import post_order


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Value:
    """The result of one operation.

    Ops have the registry's names and meanings, except that reductions keep their axes. traits.py
    lists them all, with those that only the compiler has.
    """

    op: str
    inputs: tuple[Value, ...]
    shape: Space
    dtype: DType
    attrs: Mapping[str, Any]
    node: Node | None
    # Rises in the order of the graph's nodes.
    serial: int
    # Values that must be computed first, though they are not read.
    after: tuple[Value, ...] = ()
    # Where it is computed and stored. Only a "transfer" has an input that is elsewhere.
    device: str = ""

    @property
    def prerequisites(self) -> tuple[Value, ...]:
        """What must be computed before it."""
        return self.after + self.inputs

    def __repr__(self) -> str:
        return f"<{self.op}#{self.serial} {self.dtype}{self.shape}>"


@dataclass(frozen=True, eq=False)
class Block:
    """A whole run, or one trip of a loop."""

    outputs: list[Value] = field(default_factory=list)
    # Each state's next value. All take effect together, after everything else.
    assignments: dict[Value, Value] = field(default_factory=dict)
    # Values that are computed whether or not anything reads them.
    effects: list[Value] = field(default_factory=list)

    def roots(self) -> list[Value]:
        """What the block must compute. Whatever these do not need is dead code."""
        return [*self.effects, *self.outputs, *self.assignments.values()]

    def live_values(self) -> Iterator[Value]:
        """The states that it assigns, and its live values, each after its prerequisites."""
        return post_order([*self.assignments, *self.roots()], lambda value: value.prerequisites)


@dataclass(frozen=True, eq=False)
class Loop:
    """What a "loop" value runs."""

    # Each body and its trip count. A count that is a state is read again before each trip.
    bodies: list[tuple[Block, Extent | Value]] = field(default_factory=list)
    # Each state's first value in the outer block, or None if the trips write all of it.
    states: dict[Value, Value | None] = field(default_factory=dict)
    # The outer value of each of the bodies' captures.
    captures: dict[Value, Value] = field(default_factory=dict)


def static_count(shape: Space) -> int | None:
    """The number of elements, or None if the shape has a symbol."""
    numbers = [extent for extent in shape if isinstance(extent, int)]
    return math.prod(numbers) if len(numbers) == len(shape) else None
