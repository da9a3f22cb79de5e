"""An ONNX node, as its converter sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import FileFormatError
from tensorplay.graph.node import PARAMETER, VARIABLE
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order
from tensorplay.onnx.errors import NotStaticError, UnsupportedError
from tensorplay.onnx.folding import Folder
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.needs import Needs, value_inputs

# An attribute that is a graph. Calling it with its inputs builds its nodes, and gives its outputs.
Body: TypeAlias = Callable[..., list[Any]]
Choice = TypeVar("Choice")
# A Python number or a scalar tensor. Its kind follows from a type that a checker cannot see.
Element: TypeAlias = Any


@dataclass(frozen=True)
class Knowledge:
    """What one load has found out about its tensors."""

    constants: Folder = field(default_factory=lambda: Folder(reads_variables=False))
    # Exporters store scales and bounds as they store weights, and no size can follow a variable.
    settings: Folder = field(default_factory=lambda: Folder(reads_variables=True))
    input_names: dict[Tensor, str] = field(default_factory=dict)
    # Whether an optimiser's step is to update the statistics of layers in training mode.
    updates_statistics: bool = False


@dataclass(frozen=True)
class TensorList:
    """A value of ONNX's sequence type. It exists only while the model loads."""

    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Operation:
    """One node of an ONNX model, as a converter gets it.

    Attributes
    ----------
    op_type
        The op's name in its domain.
    attrs
        Numbers, text, lists and arrays by name, with the standard's defaults for what the node
        leaves out.
    opset
        The model's version of the op's domain.
    output_count
        How many outputs the node has.
    """

    op_type: str
    attrs: Mapping[str, Any]
    opset: int
    output_count: int
    _knowledge: Knowledge = field(repr=False)

    @property
    def updates_statistics(self) -> bool:
        """Whether the model is loaded with `update_statistics=True`."""
        return self._knowledge.updates_statistics

    def known(self, x: Tensor) -> Array | None:
        """The value of a small tensor, if it is the same in every run.

        Parameters
        ----------
        x
            An input of the node, or a tensor that is computed from those.

        Returns
        -------
        array or None
            None if the value depends on a feed or a variable, or is large.
        """
        return self._knowledge.constants.value(x)

    def fixed(self, x: Tensor, what: str = "an input") -> Array:
        """The value of a small tensor that must be known now, such as a list of axes.

        Parameters
        ----------
        x
            An input of the node. A variable behind it counts as its initial value.
        what
            What to call it in the error.

        Returns
        -------
        array
            The value. If that is not known, this raises `unsettled(what, x)`.
        """
        value = self._knowledge.settings.value(x)
        if value is None:
            raise self.unsettled(what, x)
        return value

    def sizes(self, x: Tensor, what: str = "a shape") -> list[Element]:
        """The elements of a shape or the like, which need be known only when a run starts.

        Parameters
        ----------
        x
            A small tensor, whose own shape is known.
        what
            What to call it in an error.

        Returns
        -------
        list
            Numbers where they are known now, and else scalar tensors.
        """
        entries = self._knowledge.settings.entries(x)
        if entries is None:
            raise self.unsettled(f"the length of {what}", shape_of=x)
        behind = computed_from(each for each in entries if isinstance(each, Tensor))
        if any(each.node.op in (PARAMETER, VARIABLE) or each.node.subgraphs for each in behind):
            raise NotStaticError(
                f"{what} depends on weights or on control flow, and shapes are fixed before a run",
                self._inputs_behind([x]),
            )
        return [entry if isinstance(entry, Tensor) else entry.item() for entry in entries]

    def option(self, name: str, choices: Collection[Choice]) -> Choice:
        """An attribute of which the converter handles only some values.

        Parameters
        ----------
        name
            The attribute's name.
        choices
            The values that are handled. Any other raises `UnsupportedError`.

        Returns
        -------
        object
            Its value.
        """
        if self.attrs[name] not in choices:
            raise UnsupportedError(
                f"{name}={self.attrs[name]!r} is none of {', '.join(map(repr, choices))}"
            )
        return self.attrs[name]

    def size(self, x: Tensor, what: str) -> Element:
        """`sizes`, of a tensor that has one element.

        Parameters
        ----------
        x, what
            As for `sizes`.

        Returns
        -------
        number or Tensor
            That element.
        """
        sizes = self.sizes(x, what)
        if len(sizes) != 1:
            raise FileFormatError(f"{what} must be one number, not {len(sizes)}")
        return sizes[0]

    def integers(self, name: str, x: Tensor | None) -> list[int] | None:
        """A list that was an attribute in older opsets, and is an input in newer ones.

        Parameters
        ----------
        name
            The attribute's name.
        x
            The input, whose value must be known now, or None if the node has none.

        Returns
        -------
        list or None
            None if the node has neither.
        """
        return self.attrs.get(name) if x is None else self.fixed(x, name).ravel().tolist()

    def unsettled(
        self, what: str, *values: Tensor, shape_of: Tensor | None = None
    ) -> NotStaticError:
        """The error to raise when something is not known while the model loads.

        Parameters
        ----------
        what
            What to call it in the message.
        *values
            The tensors whose values it depends on.
        shape_of
            A tensor whose shape it depends on.

        Returns
        -------
        UnsupportedError
            Its message says what to give `load` as `constants=` or `shapes=`.
        """
        nodes = ancestors([] if shape_of is None else [shape_of])
        inputs = self._inputs_behind([*values, *(x for n in nodes for x in split_inputs(n)[1])])
        advice = "if it follows from the inputs' shapes, give those with shapes="
        if inputs:
            advice = f"give the value of {', '.join(map(repr, inputs))} with constants="
        return NotStaticError(f"{what} must be known when the model loads; {advice}", inputs)

    def _inputs_behind(self, values: Sequence[Tensor]) -> list[str]:
        names = self._knowledge.input_names
        return [names[x] for x in post_order(values, Needs()) if x in names]


def computed_from(tensors: Iterable[Tensor]) -> Iterable[Tensor]:
    """The tensors and those whose values they need, back to the results of control flow."""
    return post_order(tensors, lambda x: () if x.node.subgraphs else value_inputs(x.node))
