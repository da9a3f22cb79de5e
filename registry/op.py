"""The record that describes an op."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.source import Source

# A Python scalar's class stands in for a dtype, and is weak as it is in NumPy 2.
OperandType: TypeAlias = DType | type
Promotion: TypeAlias = Callable[[Sequence[OperandType]], Sequence[DType]]
# `draw(*shape, low=..., high=...)` gives random values of the type under test.
Draw: TypeAlias = Callable[..., Array]
GradientRule: TypeAlias = Callable[..., Any]

# The provider of the library's own ops.
BUILT_IN = "tensorplay"


class Kind(Enum):
    """How an op's elements depend on its inputs'. Masks, batching and fusion follow from it."""

    SOURCE = "source"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "movement"
    REDUCTION = "reduction"
    CUMULATIVE = "cumulative"
    # Each line along the attribute `axis` depends on that line alone.
    LINEWISE = "linewise"
    CONTRACTION = "contraction"
    # Each matrix in the last two axes is a problem of its own, and the other axes broadcast.
    MATRIX = "matrix"
    INDEXING = "indexing"
    STRUCTURED = "structured"
    # The node holds its own expansion, as a body without parameters.
    CALL = "call"
    EFFECT = "effect"
    OPAQUE = "opaque"


class Sample(NamedTuple):
    """Arguments on which an op is defined and smooth."""

    inputs: tuple[Any, ...]
    attrs: dict[str, Any]


def sample(*inputs: Any, **attrs: Any) -> Sample:
    """A sample, written as the call that it stands for."""
    return Sample(inputs, attrs)


@dataclass(frozen=True)
class Op:
    """Everything about an op but its gradient, which can be registered later."""

    name: str
    kind: Kind
    # TensorSpecs and attributes to a TensorSpec, or a tuple of them.
    infer: Callable[..., Any]
    # The meaning of the op, in NumPy. None where a session or an expansion supplies it.
    compute: Callable[..., Any] | None
    # The same in other ops. An op that has this is a composite.
    expand: Callable[..., Any] | None
    # The types that operands are cast to before the node is built.
    promote: Promotion
    # Attributes that are tuples of sizes, whose unknown entries come from trailing inputs.
    size_attrs: tuple[str, ...]
    # An ordered op is never folded, merged, or moved past another one.
    ordered: bool
    # Whether the compiler knows the op by name. Any other op without an expansion runs on the host.
    primitive: bool
    samples: Callable[[Draw], Iterable[Sample]] | None
    source: Source
    # The package that declared it.
    provider: str
    # In words, what its gradient is where it has no derivative.
    kinks: str | None

    @property
    def is_composite(self) -> bool:
        """Whether its nodes can be replaced by an expansion."""
        return self.expand is not None or self.kind is Kind.CALL


@dataclass(frozen=True)
class NoGradient:
    """The statement that an op contributes nothing to a gradient."""

    reason: str
