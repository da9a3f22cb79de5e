"""State that a session keeps between runs."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tensorplay.arrays.arguments import converted
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import BOOL, as_array, frozen_copy, is_inexact
from tensorplay.graph.errors import ArgumentTypeError, StateError
from tensorplay.graph.graph import append_node, root_of
from tensorplay.graph.nesting import flatten
from tensorplay.graph.node import VARIABLE
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, GROUP, as_tensor, holds_tensors

Group = TypeVar("Group", bound=Tensor)


class Variable(Tensor):
    """A tensor whose value each session keeps, starting from a copy of `value`.

    Every read in a run sees the value at its start. Assignments take effect together at its end.
    """

    __slots__ = ()

    def __init__(self, value: Any, name: str | None = None, trainable: bool = True) -> None:
        variable(value, name, bool(trainable), lambda: self)

    @property
    def trainable(self) -> bool:
        """Whether an optimiser updates it by default."""
        return bool(self.node.attrs["trainable"])

    @builds_nodes
    def assign(self, value: Any) -> Tensor:
        """The new value. A run that needs this tensor gives the variable that value."""
        if current_graph().parent is not None:
            raise StateError(
                "a variable cannot be assigned inside control flow; "
                "return the new value from the body and assign it outside"
            )
        return ops.assign(self, converted(value, self.dtype))

    @builds_nodes
    def assign_add(self, value: Any) -> Tensor:
        """`assign(self + value)`."""
        return self.assign(self + self._increment(value))

    @builds_nodes
    def assign_sub(self, value: Any) -> Tensor:
        """`assign(self - value)`."""
        return self.assign(self - self._increment(value))

    def _increment(self, value: Any) -> Tensor:
        # Integers of two types, or beside a float, would be added as floats and lose digits.
        can_wait = holds_tensors(value) and is_inexact(self.dtype)
        return as_tensor(value) if can_wait else converted(value, self.dtype)


@builds_nodes
def variable(value: Any, name: str | None, trainable: bool, instance: Any) -> None:
    """Build a variable's node. `instance()` is its output, hidden so because it is still blank."""
    if isinstance(value, Tensor) and value.node.op == CONSTANT:
        value = value.node.attrs["value"]
    if holds_tensors(value):
        raise ArgumentTypeError("a variable starts from an array, not a tensor; use np.zeros etc.")
    array = frozen_copy(as_array(value))
    spec = TensorSpec(array.shape, array.dtype)
    attrs = {"value": array, "trainable": trainable}
    graph = root_of(current_graph())
    append_node(graph, VARIABLE, (), [spec], attrs, name=name, outputs=[instance()])


@builds_nodes
def group(*fetches: Any, name: str | None = None) -> Tensor:
    """A fetch that runs all of `fetches`, which may nest, and gives None."""
    return grouped(flatten(fetches)[0], name, Tensor)


def grouped(members: Sequence[Any], name: str | None, kind: type[Group]) -> Group:
    """A group whose tensor is of the class `kind`."""
    for member in members:
        if not isinstance(member, Tensor):
            raise ArgumentTypeError(f"only tensors can be grouped, not {member!r}")
    output = object.__new__(kind)
    spec = TensorSpec((), BOOL)
    append_node(current_graph(), GROUP, members, [spec], {}, name=name, outputs=[output])
    return output
