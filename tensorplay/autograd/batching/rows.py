"""A node whose inputs have gained an axis of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tensorplay.graph.node import Node
from tensorplay.graph.subgraphs import Rebuild
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import apply_op
from tensorplay.registry.attributes import Size, fill_dynamic_sizes, split_inputs
from tensorplay.registry.table import op_of


def is_batched(new: Tensor, old: Tensor) -> bool:
    """Whether the stand-in for `old` differs from row to row."""
    return new.ndim > old.ndim


def with_rows(new: Tensor, old: Tensor, size: Size) -> Tensor:
    """The stand-in for `old`, repeated for each row unless it is batched."""
    return new if is_batched(new, old) else ops.broadcast_to(new, shape=(size, *ops.shape_of(new)))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """A batched tensor, with axes of size 1 put in so that each row has `rank` dimensions."""
    if x.ndim > rank:
        return x
    size, *row = ops.shape_of(x)
    return ops.reshape(x, shape=(size, *[1] * (rank - len(row)), *row))


@dataclass(frozen=True)
class Rows:
    """A node, the stand-ins of its inputs, and the number of rows."""

    node: Node
    inputs: Sequence[Tensor]
    size: Size
    # Batches another node over the same rows.
    rebuild: Rebuild

    @cached_property
    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """(stand-in, original) for each input that is neither a size nor a capture."""
        return list(zip(self.inputs, split_inputs(self.node)[0], strict=False))

    @property
    def operands(self) -> list[Tensor]:
        """The stand-ins of those inputs."""
        return [new for new, _ in self.pairs]

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, with the stand-in of each dynamic size filled in."""
        return fill_dynamic_sizes(self.node, self.inputs[len(self.pairs) :])

    @cached_property
    def outer(self) -> dict[Tensor, Tensor]:
        """The stand-in of each input, by the input."""
        return dict(zip(self.node.inputs, self.inputs, strict=True))

    def is_batched(self, position: int) -> bool:
        """Whether an operand differs from row to row."""
        return is_batched(*self.pairs[position])

    def whole(self, position: int) -> Tensor:
        """An operand with an axis of rows."""
        return with_rows(*self.pairs[position], self.size)

    def aligned(self, start: int = 0) -> list[Tensor]:
        """The operands from `start` on, shaped so that they broadcast row by row."""
        pairs = self.pairs[start:]
        rank = max(old.ndim for _, old in pairs)
        return [with_rank(new, rank) if is_batched(new, old) else new for new, old in pairs]

    def apply(self, operands: Sequence[Tensor], **changes: Any) -> Sequence[Tensor]:
        """The outputs of the node's op on other operands, with some attributes changed."""
        result = apply_op(op_of(self.node), operands, self.attrs | changes)
        return result if isinstance(result, tuple) else [result]
