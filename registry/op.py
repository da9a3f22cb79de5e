"""The record that describes an op."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from inspect import Signature
from typing import Any, NamedTuple, TypeAlias

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.source import Source
from tensorplay.registry.parameters import Attribute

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


def sample(*inputs: ArrayLike, **attrs: object) -> Sample:
    """One call of an op, for the `samples=` of `declare_op`.

    Parameters
    ----------
    *inputs
        Arrays at which the op is defined and smooth.
    **attrs
        The call's attributes.

    Returns
    -------
    Sample
        The named pair of `inputs` and `attrs`.
    """
    return Sample(inputs, attrs)


class Default(NamedTuple):
    """The value of an attribute that a call leaves out."""

    value: object
    # Where a user's function also takes it by position, and so as an input.
    position: int | None = None

    def matches(self, value: object) -> bool:
        """Whether `value` is this, or a copy of it."""
        return value is self.value or fingerprint(value) == fingerprint(self.value)


def new_identifier() -> str:
    """Text that is unique among all processes, so that a pickle may hold it."""
    return os.urandom(12).hex()


@dataclass(frozen=True, eq=False)
class Op:
    """One declaration of an op. Its gradient and its kernels are registered later, in the table.

    Two ops may have one name, so compare them by identity. Replacing a rule or a kernel makes a new
    revision, which is a copy of this record, and nodes keep the revision that they were built with.
    """

    # What `node.op` holds: qualified, as "provider.name", where others may have the bare name.
    name: str
    kind: Kind
    # TensorSpecs and attributes to a TensorSpec, or a tuple of them.
    infer: Callable[..., Any]
    # Its operands and attributes, as help() shows them.
    signature: Signature
    # What a call must fit. For a user's op, that is each function that gets its arguments.
    required_signatures: tuple[Signature, ...]
    defaults: Mapping[str, Default]
    source: Source
    # The meaning of the op, in NumPy. None where a session or an expansion supplies it.
    compute: Callable[..., Any] | None
    # The same in other ops. An op that has this is a composite.
    expand: Callable[..., Any] | None
    # The types that operands are cast to before the node is built.
    promote: Promotion
    # An ordered op is never folded, merged, or moved past another one.
    ordered: bool
    # Whether the compiler knows the op by name. Any other op without an expansion runs on the host,
    # unless the compiler's library or a plugin has a kernel for it.
    primitive: bool
    samples: Callable[[Draw], Iterable[Sample]] | None
    # In words, what its gradient is where it has no derivative.
    kinks: str | None
    # The values that a built-in op's attributes may have. A user's may be any plain data.
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    # The package that declared it, and the module, from which it may be declared again.
    provider: str = BUILT_IN
    module: str | None = None
    from_plugin: bool = False
    # The first is shared by all revisions, and the second is this one's own.
    declaration: str = field(default_factory=new_identifier)
    revision: str = field(default_factory=new_identifier)

    @property
    def bare_name(self) -> str:
        """The name that it was declared with."""
        return self.name.rpartition(".")[2]

    @cached_property
    def size_attrs(self) -> tuple[str, ...]:
        """Attributes that are tuples of sizes, whose unknown entries come from trailing inputs."""
        return tuple(key for key, attribute in self.attributes.items() if attribute.holds_sizes)

    def defaults_for(self, count: int) -> dict[str, object]:
        """The attributes that a node with `count` operands has unless its call gives others."""
        return {
            key: value
            for key, (value, position) in self.defaults.items()
            if position is None or position >= count
        }

    @property
    def is_composite(self) -> bool:
        """Whether its nodes can be replaced by an expansion."""
        return self.expand is not None or self.kind is Kind.CALL


@dataclass(frozen=True)
class NoGradient:
    """The statement that an op contributes nothing to a gradient."""

    reason: str
