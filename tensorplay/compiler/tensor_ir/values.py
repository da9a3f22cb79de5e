"""The compiler's own form of a computation: real, single-valued primitives on symbolic shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorplay.compiler.frontend.symbols import Space
from tensorplay.graph.dtypes import DType
from tensorplay.graph.node import Node

# Values that are in memory when a block starts. A state is a variable or a loop's carry, and a
# capture is a value of the block around a loop's body.
STORED_SOURCES = frozenset({"feed", "state", "constant", "capture"})
# Values that a kernel makes from nothing: one number everywhere, a symbol, or flat positions.
GENERATED = frozenset({"fill", "size", "iota"})
VIEWS = frozenset(
    {"reshape", "broadcast_to", "permute_dims", "flip", "slice", "pad", "skew_slice", "skew_pad"}
)
REDUCTIONS = frozenset({"sum", "prod", "max", "min"})
CUMULATIVES = frozenset({"cumulative_sum", "cumulative_prod", "linear_recurrence"})
SCATTERS = frozenset({"scatter_add", "scatter_set"})
# Steps that are not kernels. Their results are "output" values, which have the call as input.
CALLS = frozenset({"host", "loop", "transfer"})


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Value:
    """The result of one operation.

    Ops have the registry's names and meanings, except that reductions keep their axes. Besides the
    sets above there are "copy", and "report", which fails the run if its first input is true.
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
