"""Finding where a NaN or an infinity began.

The run is made again with NumPy, and every floating element carries the number of the event that
spoiled it. So one that was masked away is not blamed for one that reached the result.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.backends.reference import ReferenceBackend, Run, Values
from tensorplay.compiler.frontend.program import Program, make_program, user_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import AnomalyError, TensorPlayError
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node, op_label
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of

# The most events that one node's inputs are told apart by. Later ones count as the last of these.
_MOST_TRACED = 8


def should_inline(node: Node) -> bool:
    """Floating composites stay whole, so that the node and inputs reported are the user's."""
    is_call = bool(node.subgraphs) or node.op == ops.CUSTOM_GRADIENT
    return is_call or not any(is_inexact(y.dtype) for y in node.outputs)


def find_anomaly(
    program: Program, feeds: Sequence[Array], variables: Mapping[Tensor, Array]
) -> AnomalyError | None:
    """The first event that spoils a fetch or an assignment, if NumPy meets one."""
    run = _TracingRun(program, Sizes(program, feeds), variables)
    fed = zip(program.feeds, feeds, strict=True)
    values = run.execute(
        None, {x: run.marked_input(x.node, array, is_fed=True) for x, array in fed}
    )
    reached = {f"the assignment to {v.name!r}": new for v, new in program.assignments.items()}
    reached |= {f"the fetch {user_node(y.node).name!r}": y for y in program.fetches}
    firsts = {what: _events(values[y])[:1] for what, y in reached.items()}
    if not any(firsts.values()):
        return None
    what = min((what for what in firsts if firsts[what]), key=firsts.__getitem__)
    event = run.events[firsts[what][0] - 1]
    return AnomalyError("\n".join([f"{event.headline}, which reaches {what}", *event.details]))


class _Event(NamedTuple):
    headline: str
    details: list[str]


class _TracingRun(Run):
    """Floating values are records of a number and an event, which is 0 for a finite number."""

    def __init__(self, program: Program, sizes: Sizes, variables: Mapping[Tensor, Array]) -> None:
        super().__init__(program, sizes, variables)
        self.events: list[_Event] = []
        self._numbers: dict[Node, int] = {}
        self._expansions: dict[Node, Program] = {}

    def empty_stack(self, y: Tensor) -> Array:
        return _marked(super().empty_stack(y), 0)

    def compute(self, node: Node, values: Values) -> list[Array]:
        if node.op in (VARIABLE, CONSTANT):
            return [self.marked_input(node, super().compute(node, values)[0])]
        marked = {x: values[x] for x in value_inputs(node)}
        inputs = {x: _plain(array) for x, array in marked.items()}
        outputs = self._plainly(node, inputs)
        events = [np.where(np.isfinite(output), 0, -1) for output in outputs]
        incoming = sorted({event for array in marked.values() for event in _events(array)})
        for number in incoming[:_MOST_TRACED] if any(map(np.any, events)) else ():
            is_last = number == incoming[:_MOST_TRACED][-1]
            alone = self._spoiled_by(node, marked, number, incoming[-1] if is_last else number)
            healed = self._spoiled_by(node, marked, 0, 0)
            for event, with_it, without in zip(events, alone, healed, strict=True):
                event[(event < 0) & with_it & ~without] = number
        if any((event < 0).any() for event in events):
            number = self._number(node, _made(node, inputs, outputs))
            events = [np.where(event < 0, number, event) for event in events]
        return list(map(_marked, outputs, events))

    def marked_input(self, node: Node, array: Array, is_fed: bool = False) -> Array:
        """A value from outside the run, marked."""
        is_finite = np.isfinite(array)
        if is_finite.all():
            return _marked(array, 0)
        return _marked(
            array, np.where(is_finite, 0, self._number(node, _given(node, array, is_fed)))
        )

    def _number(self, node: Node, event: _Event) -> int:
        """A node in a loop keeps the event of the first trip that went wrong."""
        if node not in self._numbers:
            self.events.append(event)
            self._numbers[node] = len(self.events)
        return self._numbers[node]

    def _spoiled_by(self, node: Node, marked: Values, first: int, last: int) -> list[Array]:
        """Where the outputs are not finite, if only the events from `first` to `last` happened."""
        inputs = {x: _healed(array, first, last) for x, array in marked.items()}
        try:
            return [~np.isfinite(output) for output in self._plainly(node, inputs)]
        except TensorPlayError:  # The made-up numbers are not valid: a singular matrix, say.
            return [np.asarray(last > 0)] * len(node.outputs)

    def _plainly(self, node: Node, inputs: Values) -> list[Array]:
        if op_of(node).compute is not None:
            return super().compute(node, inputs)
        backend = ReferenceBackend(None)
        if node not in self._expansions:
            self._expansions[node] = make_program(node.outputs, list(inputs), backend.should_inline)
        return backend.run(self._expansions[node], list(inputs.values()))


def _marked(array: Array, events: Array | int) -> Array:
    if not is_inexact(array.dtype):
        return array
    result = np.empty(array.shape, [("number", array.dtype), ("event", "int32")])
    result["number"], result["event"] = array, events
    return result


def _plain(array: Array) -> Array:
    return array["number"] if array.dtype.names else array


def _events(array: Array) -> list[int]:
    return [int(event) for event in np.unique(array["event"]) if event] if array.dtype.names else []


def _healed(array: Array, first: int, last: int) -> Array:
    if not array.dtype.names:
        return array
    events, numbers = array["event"], array["number"]
    stays = (events == 0) | ((first <= events) & (events <= last))
    return np.where(stays, numbers, numbers.dtype.type(0.5))


def _given(node: Node, array: Array, is_fed: bool) -> _Event:
    node = user_node(node)
    kind = "feed for" if is_fed or node.op == PLACEHOLDER else node.op
    headline = f"the {kind} {node.name!r} brought {_kinds([array])}"
    return _Event(headline, [f"  built at {node.source}", f"  value: {_summary(array)}"])


def _made(node: Node, inputs: Values, outputs: Sequence[Array]) -> _Event:
    user, forward = user_node(node), user_node(node).gradient_of
    details = [f"  built at {user.source}"]
    if forward is not None:
        details.append(
            f"  for the gradient of {forward.name!r}, a {op_label(forward)} "
            f"built at {forward.source}"
        )
    for position, x in enumerate(value_inputs(node)[:_MOST_TRACED]):
        details.append(f"  input {position}, {user_node(x.node).name!r}: {_summary(inputs[x])}")
    details += [f"  output: {_summary(output)}" for output in outputs]
    return _Event(f"the node {user.name!r}, a {user.op}, made {_kinds(outputs)}", details)


def _kinds(arrays: Sequence[Array]) -> str:
    tests = {"a NaN": np.isnan, "an infinity": np.isinf}
    return " and ".join(kind for kind, test in tests.items() if any(test(a).any() for a in arrays))


def _summary(array: Array) -> str:
    if array.size == 1:
        return f"{array.dtype}{array.shape}, {array.item():.6g}"
    finite, parts = array[np.isfinite(array)], [f"{array.dtype}{array.shape}"]
    if finite.size:
        sizes = np.abs(finite) if finite.dtype.kind == "c" else finite.astype("float64")
        parts.append(f"from {sizes.min():.6g} to {sizes.max():.6g}")
    counts = {"zero": array == 0, "NaN": np.isnan(array), "infinite": np.isinf(array)}
    parts += [f"{found.sum()} {kind}" for kind, found in counts.items() if found.any()]
    if finite.size < array.size:
        parts[-1] += f", the first not finite at {np.argwhere(~np.isfinite(array))[0].tolist()}"
    return ", ".join(parts)
