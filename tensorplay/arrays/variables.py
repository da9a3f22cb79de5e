"""State that a session keeps between runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensorplay.arrays.arguments import converted
from tensorplay.graph.aliases import ArrayLike, DTypeLike, Nested
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import (
    BOOL,
    as_array,
    as_storage_dtype,
    frozen_copy,
    is_inexact,
    widened,
)
from tensorplay.graph.errors import ArgumentTypeError, StateError
from tensorplay.graph.graph import append_node, root_of
from tensorplay.graph.keywords import advises_spelling
from tensorplay.graph.modes import setting
from tensorplay.graph.nesting import flatten
from tensorplay.graph.node import VARIABLE
from tensorplay.graph.scope import Scope, beside, current_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, GROUP, as_tensor, holds_tensors

__all__ = ["Variable", "group"]

# A variable that is nearly always there, such as a layer's bias. A checker takes it for a variable
# and still allows a test for None.
VariableOrNone: TypeAlias = "Variable | Any"

Group = TypeVar("Group", bound=Tensor)


class Variable(Tensor):
    """A tensor whose value each session keeps from one run to the next.

    Every read in a run sees the value at its start. Assignments take effect together at its end.

    Parameters
    ----------
    value
        The array or number that each session starts from. It is copied.
    name
        The name that it is saved and restored by. If there is none, a module that holds it gives
        one.
    trainable
        Whether an optimiser updates it by default.
    dtype
        Its type, by default the value's. Only this makes it float16 or bfloat16: without it, an
        array of those becomes float32.

    Examples
    --------
    >>> count = tp.Variable(0)
    >>> step = count.assign_add(1)
    >>> with tp.Session() as session:
    ...     print(session.run(step), session.run(step), session.run(count))
    1 2 2
    """

    # `_folder` is its name scope, for as long as a module may still name it. `_is_kernel` is set
    # once a module holds it: whether it is a layer's (in, out) weight, which PyTorch transposes.
    __slots__ = ("_folder", "_is_kernel")

    @advises_spelling
    def __init__(
        self,
        value: ArrayLike,
        name: str | None = None,
        trainable: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        variable(value, name, bool(trainable), dtype, lambda: self)
        self._folder = current_scope.get().prefix if name is None else None

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {
            key: getattr(self, key, None) for key in Variable.__slots__
        }

    def _note_holder(self, as_kernel: bool) -> None:
        self._is_kernel = as_kernel or bool(getattr(self, "_is_kernel", None))

    def _name_by(self, path: str) -> None:
        folder = getattr(self, "_folder", None)
        if folder is not None and self.graph._find(self.name) is self:
            self.graph._rename(self.node, folder + path)

    def _take_name_of(self, old: Variable) -> None:
        """Only while a module may still name both. The old one is then called `name_replaced`."""
        folder, name = getattr(old, "_folder", None), old.name
        if folder is not None and self._folder is not None and self.graph._find(name) is old:
            self.graph._rename(old.node, f"{name}_replaced")
            self.graph._rename(self.node, name)
            self._folder = folder

    def _unsettle_name(self) -> None:
        self._folder = current_scope.get().prefix

    def _finalize_name(self) -> None:
        self._folder = None

    @property
    def trainable(self) -> bool:
        """Whether an optimiser updates it by default."""
        return bool(self.node.attrs["trainable"])

    @property
    def grad(self) -> VariableOrNone:
        """The variable in which `tp.autograd.backward` adds up gradients; None unless floating.

        It is made on first use, starts at zero, and is named after this one: `w/grad`.
        """
        if not is_inexact(self.dtype):
            return None
        self._finalize_name()
        name = f"{self.name}/grad"
        with self.graph._lock, setting(current_scope, Scope(self.graph, device=self.device)):
            held, spec = self.graph._find(name), TensorSpec(self.shape, widened(self.dtype))
            if isinstance(held, Variable) and held.spec == spec and not held.trainable:
                return held
            return Variable(
                np.zeros_like(self.node.attrs["value"], spec.dtype), name, trainable=False
            )

    @builds_nodes
    def assign(self, value: ArrayLike) -> Tensor:
        """A tensor that gives the variable a new value, in each run that computes it.

        Parameters
        ----------
        value
            Of the variable's shape. It is converted to its type, unless that would change its
            meaning.

        Returns
        -------
        Tensor
            The new value. Nothing changes until a run fetches it, or something that depends on it.
        """
        require_top_level()
        return ops.assign(self, converted(value, self.dtype))

    @builds_nodes
    def assign_add(self, value: ArrayLike) -> Tensor:
        """`assign(self + value)`.

        Parameters
        ----------
        value
            What to add, which broadcasts to the variable's shape.

        Returns
        -------
        Tensor
            The new value, which a run must fetch for the variable to change.
        """
        with beside(self.device):
            return self.assign(self + self._increment(value))

    @builds_nodes
    def assign_sub(self, value: ArrayLike) -> Tensor:
        """`assign(self - value)`.

        Parameters
        ----------
        value
            What to subtract, which broadcasts to the variable's shape.

        Returns
        -------
        Tensor
            The new value, which a run must fetch for the variable to change.
        """
        with beside(self.device):
            return self.assign(self - self._increment(value))

    def _increment(self, value: ArrayLike) -> Tensor:
        # Integers of two types, or beside a float, would be added as floats and lose digits.
        can_wait = holds_tensors(value) and is_inexact(self.dtype)
        return as_tensor(value) if can_wait else converted(value, widened(self.dtype))


@builds_nodes
def variable(
    value: Any,
    name: str | None,
    trainable: bool,
    dtype: DTypeLike | None,
    instance: Callable[[], Variable],
) -> None:
    """Build a variable's node, whose output is `instance()`.

    That is passed as a function because `builds_nodes` reads the graph of each tensor argument, and
    this one has none yet.
    """
    if isinstance(value, Tensor) and value.node.op == CONSTANT:
        value, dtype = value.node.attrs["value"], value.dtype if dtype is None else dtype
    if holds_tensors(value):
        raise ArgumentTypeError("a variable starts from an array, not a tensor; use np.zeros etc.")
    array = frozen_copy(as_array(value, None if dtype is None else as_storage_dtype(dtype)))
    spec = TensorSpec(array.shape, array.dtype)
    attrs = {"value": array, "trainable": trainable}
    graph = root_of(current_graph())
    append_node(graph, VARIABLE, (), [spec], attrs, name=name, outputs=[instance()])


def require_top_level() -> None:
    """Raise unless an assignment may be built here."""
    if current_graph().parent is not None:
        raise StateError(
            "a variable cannot be assigned inside control flow, vmap or checkpoint; "
            "return the new value from the body and assign it outside"
        )


def trainable_behind(tensors: Iterable[Tensor]) -> list[Variable]:
    """The trainable floating variables that the tensors are computed from."""
    outputs = (node.outputs[0] for node in ancestors(tensors))
    return [x for x in outputs if isinstance(x, Variable) and x.trainable and is_inexact(x.dtype)]


class HasParameters(Protocol):
    """A module, as what takes variables sees it."""

    def parameters(self) -> Iterable[Variable]: ...


Variables: TypeAlias = Variable | HasParameters | Iterable[Variable | HasParameters]


def variables_of(model: Any) -> list[Variable]:
    """An argument that is a variable, something with `parameters()`, or several of those."""
    is_several = isinstance(model, Iterable) and not (isinstance(model, Tensor) or _is_model(model))
    parts = model if is_several else [model]
    listed = [x for part in parts for x in (part.parameters() if _is_model(part) else [part])]
    for item in listed:
        if not isinstance(item, Variable):
            raise ArgumentTypeError(f"expected a tp.Variable, several, or a module, not {item!r}")
    return list(dict.fromkeys(listed))


def _is_model(value: object) -> bool:
    return callable(getattr(value, "parameters", None))


@builds_nodes
def group(*fetches: Nested, name: str | None = None) -> Tensor:
    """One fetch that runs several, such as the assignments of a training step.

    Parameters
    ----------
    *fetches
        Tensors, which may nest in lists, tuples, dicts and dataclasses.
    name
        The new tensor's name.

    Returns
    -------
    Tensor
        It has no value and no gradient. A run gives None for it.

    Examples
    --------
    >>> a, b = tp.Variable(1), tp.Variable(2)
    >>> with tp.Session() as session:
    ...     session.run(tp.group(a.assign(b), b.assign(a)))
    ...     print(session.run([a, b]))
    [array(2), array(1)]
    """
    return grouped(flatten(fetches)[0], name, Tensor)


def grouped(members: Sequence[Any], name: str | None, kind: type[Group]) -> Group:
    """Like `group`, but the result is an instance of the Tensor subclass `kind`."""
    for member in members:
        if not isinstance(member, Tensor):
            raise ArgumentTypeError(f"only tensors can be grouped, not {member!r}")
    output = object.__new__(kind)
    spec = TensorSpec((), BOOL)
    append_node(current_graph(), GROUP, members, [spec], {}, name=name, outputs=[output])
    return output
