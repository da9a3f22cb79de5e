"""Typed views of `cond`, `scan` and `while_loop` nodes, and the functions that build them.

This module owns their positional layout, which graph files store:

    cond        inputs      predicate, captures
                bodies      the true branch and the false one, which have no parameters
    while_loop  inputs      initial carries, captures
                parameters  carries, which start with a trip counter and the condition
                results     next carries
    scan        inputs      initial carries, sequences, bound (if any), dynamic length, captures
                parameters  carries, a row of each sequence
                results     next carries, a row of each stack, the carries as they came in

Every node with bodies has one output for each result of a body, in the same order.

Making a view takes constant time. Its lists are built on first use and then kept.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias, TypeVar

from tensorplay.graph.building import current_graph
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import (
    Rebuild,
    Substitution,
    call,
    captures_of,
    copy_node,
    trace,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.attributes import Size, split_dynamic_sizes, split_inputs
from tensorplay.registry.table import find_op

Item = TypeVar("Item")
# One iteration: from the carries and a row of each sequence, to the next carries and a row of
# each stack.
Step: TypeAlias = Callable[
    [Sequence[Tensor], Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]
]


@dataclass(frozen=True, eq=False, slots=True)
class Carry:
    """A value that each iteration passes to the next."""

    initial: Tensor
    parameter: Tensor
    next: Tensor
    output: Tensor


@dataclass(frozen=True, eq=False, slots=True)
class ScannedInput:
    """A sequence, and the parameter through which each iteration gets one row of it."""

    source: Tensor
    parameter: Tensor


@dataclass(frozen=True, eq=False, slots=True)
class Stack:
    """An output to which each iteration contributes one row."""

    row: Tensor
    output: Tensor


@dataclass(frozen=True, eq=False)
class _View:
    node: Node

    @cached_property
    def captures(self) -> list[Tensor]:
        """The outer tensors that the bodies close over."""
        return captures_of(self.node.subgraphs)

    def by_body_input(self, values: Sequence[Item]) -> dict[Tensor, Item]:
        """Values given for the node's inputs, keyed by the parameter or capture that each feeds.

        The inputs themselves would not do as keys, since one tensor can be passed several times.
        """
        return {x: values[position] for position, x in self._body_inputs.items()}

    def by_node_input(self, values: Mapping[Tensor, Item]) -> list[Item | None]:
        """The inverse of `by_body_input`, with None for each input that is given no value."""
        found = {i: values[x] for i, x in self._body_inputs.items() if x in values}
        return list(map(found.get, range(len(self.node.inputs))))

    @cached_property
    def _body_inputs(self) -> dict[int, Tensor]:
        parameters = dict(enumerate(self.node.subgraphs[0].parameters))
        start = len(self.node.inputs) - len(self.captures)
        return parameters | dict(enumerate(self.captures, start))


@dataclass(frozen=True, eq=False)
class Cond(_View):
    """A branch."""

    OP: ClassVar[str] = "cond"

    @property
    def predicate(self) -> Tensor:
        """The boolean scalar that chooses the branch."""
        return self.node.inputs[0]

    @property
    def branches(self) -> tuple[Subgraph, Subgraph]:
        """The body for a true predicate, and the body for a false one."""
        if_true, if_false = self.node.subgraphs
        return if_true, if_false

    def branch(self, predicate: bool) -> Subgraph:
        """The body that runs for this value of the predicate."""
        return self.node.subgraphs[0 if predicate else 1]


@dataclass(frozen=True, eq=False)
class Loop(_View, ABC):
    """What the two loops have in common. A `while_loop` has no sequences and no stacks."""

    @property
    def body(self) -> Subgraph:
        """One iteration."""
        return self.node.subgraphs[0]

    @cached_property
    def carries(self) -> list[Carry]:
        """The values that each iteration passes to the next."""
        node, body = self.node, self.body
        initial = node.inputs[: self._carry_count]
        return list(map(Carry, initial, body.parameters, body.results, node.outputs))

    @cached_property
    def sequences(self) -> list[ScannedInput]:
        """The inputs that are read row by row."""
        start = self._carry_count
        return list(map(ScannedInput, self.node.inputs[start:], self.body.parameters[start:]))

    @cached_property
    def stacks(self) -> list[Stack]:
        """The outputs that are written row by row, a scan's `history` included."""
        start = self._carry_count
        return list(map(Stack, self.body.results[start:], self.node.outputs[start:]))

    @property
    def own_stacks(self) -> list[Stack]:
        """The stacks that the loop was asked for: all but a scan's `history`."""
        return self.stacks

    @abstractmethod
    def has_whole_layout(self) -> bool:
        """Whether the node has every input, parameter and result that its attributes imply.

        The other members assume it, and a node from a file may not.
        """

    def call_body(
        self,
        carries: Sequence[Tensor],
        rows: Sequence[Tensor],
        outer: Substitution,
        rebuild: Rebuild = copy_node,
    ) -> Substitution:
        """Build one iteration in the current graph, and map the body's results to the new ones.

        `outer` holds a replacement for each capture.
        """
        results = call(self.body, [*carries, *rows], outer, rebuild)
        return dict(zip(self.body.results, results, strict=True))

    @abstractmethod
    def with_body(
        self,
        body: Subgraph,
        initial: Sequence[Tensor],
        sequences: Sequence[Tensor],
        outer: Substitution | None = None,
    ) -> "Loop":
        """A new loop of this kind that runs `body`, whose carries start with this loop's.

        `outer` holds replacements for the tensors that give a scan's length and bound.
        """

    @property
    def _carry_count(self) -> int:
        return int(self.node.attrs["carries"])


@dataclass(frozen=True, eq=False)
class WhileLoop(Loop):
    """A loop that runs for as long as one of its carries is true."""

    OP: ClassVar[str] = "while_loop"

    @property
    def counter(self) -> Carry:
        """The carry that counts the iterations done."""
        return split_while_carries(self.carries)[0]

    @property
    def condition(self) -> Carry:
        """The carry that says whether to run another iteration."""
        return split_while_carries(self.carries)[1]

    @property
    def number(self) -> int:
        """What identifies the loop in its graph. Its copies and derivatives have the same."""
        return int(self.node.attrs["loop"])

    def has_whole_layout(self) -> bool:
        parts = [split_inputs(self.node)[0], self.body.parameters, self.body.results]
        return self._carry_count >= 2 and all(len(part) == self._carry_count for part in parts)

    def with_body(
        self,
        body: Subgraph,
        initial: Sequence[Tensor],
        sequences: Sequence[Tensor],
        outer: Substitution | None = None,
    ) -> "WhileLoop":
        return build_while_loop(body, initial, self.number)


@dataclass(frozen=True, eq=False)
class Scan(Loop):
    """A loop over the rows of sequences."""

    OP: ClassVar[str] = "scan"

    @property
    def length(self) -> Size:
        """The number of rows in each sequence and stack."""
        (length,) = self.node.attrs["length"]
        return length if isinstance(length, int) else self.node.inputs[-len(self.body.captures) - 1]

    @property
    def bound(self) -> Tensor | None:
        """How many rows are visited, if not all. The other rows of the stacks are undefined."""
        return self.node.inputs[len(self.body.parameters)] if self.node.attrs["bounded"] else None

    @property
    def reverse(self) -> bool:
        """Whether the rows are visited from the last to the first."""
        return bool(self.node.attrs["reverse"])

    @property
    def history(self) -> list[Stack]:
        """For each carry, the values with which the iterations began.

        The gradient reads them, and a run that does not need them does not store them.
        """
        return self.stacks[len(self.stacks) - self._carry_count :]

    @property
    def own_stacks(self) -> list[Stack]:
        return self.stacks[: len(self.stacks) - self._carry_count]

    def has_whole_layout(self) -> bool:
        attrs, body, count = self.node.attrs, self.body, self._carry_count
        return (
            len(attrs["length"]) == 1
            and count <= len(body.parameters) == len(split_inputs(self.node)[0]) - attrs["bounded"]
            and 2 * count <= len(body.results)
        )

    def with_body(
        self,
        body: Subgraph,
        initial: Sequence[Tensor],
        sequences: Sequence[Tensor],
        outer: Substitution | None = None,
    ) -> "Scan":
        length, bound = self.length, self.bound
        if outer is not None:
            length = outer[length] if isinstance(length, Tensor) else length
            bound = None if bound is None else outer[bound]
        return build_scan(body, initial, sequences, length, reverse=self.reverse, bound=bound)


_LOOPS: dict[str, type[Loop]] = {Scan.OP: Scan, WhileLoop.OP: WhileLoop}


def is_loop(node: Node) -> bool:
    """Whether the node is a `scan` or a `while_loop`."""
    return node.op in _LOOPS


def loop_view(node: Node) -> Loop:
    """The view of a `scan` or a `while_loop`."""
    return _LOOPS[node.op](node)


def join_while_carries(counter: Item, condition: Item, others: Sequence[Item]) -> list[Item]:
    """Something for each carry of a `while_loop`, in the node's order."""
    return [counter, condition, *others]


def split_while_carries(items: Sequence[Item]) -> tuple[Item, Item, Sequence[Item]]:
    """The inverse of `join_while_carries`."""
    return items[0], items[1], items[2:]


def row_specs(sequences: Sequence[Tensor]) -> list[TensorSpec]:
    """The spec of one row of each sequence."""
    return [TensorSpec(sequence.shape[1:], sequence.dtype) for sequence in sequences]


def trace_step(step: Step, initial: Sequence[Tensor], sequences: Sequence[Tensor] = ()) -> Subgraph:
    """The body of a loop that has these initial carries and these sequences."""

    def flat(*parameters: Tensor) -> list[Tensor]:
        carries, rows = step(parameters[: len(initial)], parameters[len(initial) :])
        return [*carries, *rows]

    return trace(flat, [*(x.spec for x in initial), *row_specs(sequences)])


def build_cond(predicate: Tensor, if_true: Subgraph, if_false: Subgraph) -> tuple[Tensor, ...]:
    """The outputs of a new `cond` node."""
    return control_node(Cond.OP, [predicate], [if_true, if_false])


def build_while_loop(body: Subgraph, initial: Sequence[Tensor], number: int) -> WhileLoop:
    """A new `while_loop` node. The order of its carries is that of `join_while_carries`."""
    outputs = control_node(WhileLoop.OP, initial, [body], carries=len(initial), loop=number)
    return WhileLoop(outputs[0].node)


def build_scan(
    body: Subgraph,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: Size,
    *,
    reverse: bool = False,
    bound: Tensor | None = None,
) -> Scan:
    """A new `scan` node over a body from `trace_step`, to which this adds the history."""
    outputs = control_node(
        Scan.OP,
        [*initial, *sequences, *([] if bound is None else [bound])],
        [replace(body, results=(*body.results, *body.parameters[: len(initial)]))],
        carries=len(initial),
        length=(length,),
        reverse=reverse,
        bounded=bound is not None,
    )
    return Scan(outputs[0].node)


def control_node(
    op: str, operands: Sequence[Tensor], bodies: Sequence[Subgraph], **attrs: Any
) -> tuple[Tensor, ...]:
    """The outputs of a new node with bodies."""
    attrs, sizes = split_dynamic_sizes(find_op(op), attrs)
    results = [result.spec for body in bodies for result in body.results]
    specs = find_op(op).infer(*(tensor.spec for tensor in operands), results=results, **attrs)
    inputs = [*operands, *sizes, *captures_of(bodies)]
    return append_node(current_graph(), op, inputs, specs, attrs, subgraphs=bodies).outputs
