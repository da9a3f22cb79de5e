"""`Graph.load`. Nothing in a file is trusted: each node is checked as it is made."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from tensorplay.arrays.layer_state import StatisticUpdate, are_calls_of
from tensorplay.arrays.variables import Variable
from tensorplay.files.attributes import Decoder, dtype_named
from tensorplay.files.envelope import unsealed, unsealed_bytes
from tensorplay.graph.atomic import as_path
from tensorplay.graph.errors import FileFormatError, MissingOpError, TensorPlayError
from tensorplay.graph.graph import Graph, append_node, require_capacity, require_visible
from tensorplay.graph.modes import setting
from tensorplay.graph.nesting import MAX_DEPTH
from tensorplay.graph.node import PARAMETER, VARIABLE, Node, Subgraph, detached_node
from tensorplay.graph.scope import Scope, checked_device_name, current_scope
from tensorplay.graph.shapes import TensorSpec, stack_of_any_size
from tensorplay.graph.source import Source, user_source
from tensorplay.graph.subgraphs import captures_of
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import abridged
from tensorplay.registry import ops
from tensorplay.registry.attributes import with_defaults
from tensorplay.registry.op import Op
from tensorplay.registry.table import all_ops, saved_op
from tensorplay.registry.validation import validate_backward, validate_node

Item = TypeVar("Item")

# What Python raises on JSON of another structure than a graph's.
_MALFORMED = (TensorPlayError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


def load_graph(path: object) -> Graph:
    """The graph in a file."""
    path = as_path(path)
    with _speaking_of(repr(str(path))):
        return _read(*unsealed(path), {}, {})


def graph_from_bytes(
    content: bytes, outputs: Mapping[str, Tensor], kept: Mapping[int, Op]
) -> Graph:
    """The graph in a file's bytes.

    `outputs` has objects to become top-level tensors, by name. `kept` has the ops of the nodes that
    are not to be looked up by name, by number.
    """
    with _speaking_of("the pickled graph"):
        return _read(*unsealed_bytes(content), outputs, kept)


@contextmanager
def _speaking_of(subject: str) -> Iterator[None]:
    try:
        yield
    except FileFormatError as error:
        error.args = (f"{subject} {error.args[0]}",)
        raise


def _read(text: bytes, data: bytes, outputs: Mapping[str, Tensor], kept: Mapping[int, Op]) -> Graph:
    reader = _Reader(data, outputs, kept)
    try:
        description = _typed(json.loads(text), dict)
        graph = reader.graph(description)
    except FileFormatError:
        raise
    except _MALFORMED as error:
        reason = (
            f"it lacks {error}"
            if type(error) is KeyError
            else str(error.args[0] if isinstance(error, TensorPlayError) else error)
        )
        raise FileFormatError(f"is not a valid graph: {reader.place}{reason[:300]}") from error
    _warn_of_other_providers(description["ops"], reader.ops)
    return graph


def _saved_ops(providers: dict[str, Any]) -> dict[str, Op]:
    found = {name: saved_op(name, _typed(provider, str)) for name, provider in providers.items()}
    missing = [_missing(name, providers[name]) for name, op in found.items() if op is None]
    if missing:
        raise MissingOpError(
            f"needs ops that are not registered: {abridged(missing)}; install the plugin "
            "that provides them, or declare them before loading"
        )
    return {name: op for name, op in found.items() if op is not None}


def _missing(name: str, provider: str) -> str:
    others = [repr(op.name) for op in all_ops() if op.bare_name == name.rpartition(".")[2]]
    return f"{name!r} from {provider!r}" + f" (which is not {' or '.join(others)})" * bool(others)


def _warn_of_other_providers(providers: dict[str, Any], found: Mapping[str, Op]) -> None:
    for name, saved in providers.items():
        # A script's own ops may have moved into a module. In a worker, a script has another name.
        if saved not in ("__main__", "__mp_main__", present := found[name].provider):
            message = f"the graph was saved with {name!r} from {saved!r}, and now from {present!r}"
            warnings.warn_explicit(message, UserWarning, *user_source())


def _typed(value: Any, kind: type[Item]) -> Item:
    if type(value) is not kind:
        raise TypeError(f"expected a JSON {kind.__name__}, not {str(value)[:60]}")
    return value


def _output_spec(op: str, dtype: str, shape: object) -> TensorSpec:
    sizes = _typed(shape, list)
    if op == ops.SCAN and sizes:  # Its type rule says later which outputs must be within the limit.
        return stack_of_any_size(sizes[0], TensorSpec(sizes[1:], dtype_named(dtype)))
    return TensorSpec(sizes, dtype_named(dtype))


def _at(items: Sequence[Item], position: Any) -> Item:
    if not 0 <= _typed(position, int) < len(items):
        raise IndexError(f"it refers to number {position} of {len(items)}")
    return items[position]


class _Reader:
    def __init__(self, data: bytes, outputs: Mapping[str, Tensor], kept: Mapping[int, Op]) -> None:
        # What is being read, for messages.
        self.place = ""
        # By their names in the file.
        self.ops: dict[str, Op] = {}
        self._kept = kept
        self._decode = Decoder(data)
        self._root, self._outputs = Graph(), outputs
        self._files: list[str] = []
        self._nodes: list[Node] = []
        self._gradients: list[ops.Backward | str] = []
        self._backwards: list[Callable[[], ops.Backward]] = []
        self._customs: list[tuple[Node, int]] = []

    def graph(self, description: dict[str, Any]) -> Graph:
        self.ops = _saved_ops(_typed(description["ops"], dict))
        self._files = [_typed(file, str) for file in _typed(description["files"], list)]
        records = _typed(description["custom_gradients"], list)
        self._backwards = [partial(_backward, self._gradients, i) for i in range(len(records))]
        self._read_nodes(description["nodes"], self._root, 0)
        self._gradients += map(self._gradient, records)
        for node, number in self._customs:
            self.place = f"node {node.name!r}: "
            if not isinstance(backward := self._gradients[number], str):
                validate_backward(node, backward)
        self.place = ""
        pairs = map(self._tensors, _typed(description.get("gradients", []), list))
        self._root._gradients = [(x, gradient) for x, gradient in pairs]
        return self._root

    def _gradient(self, record: Any) -> ops.Backward | str:
        if "absent" in _typed(record, dict):
            return _typed(record["absent"], str)
        return ops.Backward(self._body(record, self._root, 1), tuple(record["positions"]))

    def _read_nodes(self, records: Any, graph: Graph, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"bodies nest deeper than the limit of {MAX_DEPTH}")
        require_capacity(graph, len(_typed(records, list)))
        for record in records:
            bodies = [
                self._body(body, graph, depth + 1)
                for body in _typed(record, dict).get("bodies", [])
            ]
            self.place = f"node {record['name']!r}: "
            self._nodes.append(self._node(record, graph, bodies))

    def _node(self, record: dict[str, Any], graph: Graph, bodies: list[Subgraph]) -> Node:
        model = self._detached(record)
        if model.name in graph:
            raise ValueError("the name is taken")
        op = self._op(model.op)
        attrs = {
            key: self._decode(value) for key, value in _typed(record.get("attrs", {}), dict).items()
        }
        number = attrs.get("backward")
        if model.op == ops.CUSTOM_GRADIENT:
            attrs["backward"] = _at(self._backwards, number)
        specs = [_output_spec(model.op, name, shape) for name, shape in record["outputs"]]
        inputs = [*self._tensors(record.get("inputs", [])), *captures_of(bodies)]
        outputs = [self._blank(record, graph, position) for position in range(len(specs))]
        device = checked_device_name(record["device"]) if "device" in record else None
        with setting(current_scope, Scope(graph, device=device, model=model)):
            node = append_node(
                graph,
                op.name,
                inputs,
                specs,
                with_defaults(op, len(inputs), attrs),
                subgraphs=bodies,
                name=model.name,
                outputs=outputs,
                declaration=op,
            )
        validate_node(node)
        if model.op == ops.ASSIGN and isinstance(update := outputs[0], StatisticUpdate):
            update.calls = frozenset(_at(self._nodes, n) for n in _typed(record["calls"], list))
            if not (update.calls and are_calls_of(inputs[0], update.calls)):
                raise ValueError("its calls are not those of a layer with this statistic")
        if model.op == ops.CUSTOM_GRADIENT:
            self._customs.append((node, _typed(number, int)))
        if kind := ops.NUMBERED.get(model.op):  # Nodes that are built later must get other numbers.
            self._root._counts[kind] = max(self._root._counts[kind], attrs[kind])
        return node

    def _op(self, name: str) -> Op:
        """That of the next node."""
        op = self._kept.get(len(self._nodes)) or self.ops.get(name) or saved_op(name, None)
        if op is None:
            raise ValueError(f"there is no op named {name!r}")
        return op

    def _blank(self, record: dict[str, Any], graph: Graph, position: int) -> Tensor:
        name = f"{record['name']}:{position}" if position else record["name"]
        if graph is self._root and name in self._outputs:
            return self._outputs[name]
        if record["op"] == ops.ASSIGN and "calls" in record:
            return object.__new__(StatisticUpdate)
        return object.__new__(Variable if record["op"] == VARIABLE else Tensor)

    def _detached(self, record: dict[str, Any]) -> Node:
        forward = record.get("gradient_of")
        if forward is not None:
            forward = (
                self._detached(forward) if isinstance(forward, dict) else _at(self._nodes, forward)
            )
        file, line = record["source"]
        return detached_node(
            _typed(record["op"], str),
            _typed(record["name"], str),
            Source(_at(self._files, file), _typed(line, int)),
            self._root,
            gradient_of=forward,
            no_grad=_typed(record.get("no_grad", False), bool),
            aggregates=_typed(record.get("aggregates", False), bool),
        )

    def _body(self, record: Any, parent: Graph, depth: int) -> Subgraph:
        graph = Graph()
        graph.parent = parent
        self._read_nodes(_typed(record, dict)["nodes"], graph, depth)
        graph.finalize()
        parameters, captures, results = (
            self._tensors(record[key]) for key in ("parameters", "captures", "results")
        )
        for x in captures:
            require_visible(x, parent)
        used = {*results, *(x for node in graph.nodes for x in node.inputs)}
        own = [node.outputs[0] for node in graph.nodes if node.op == PARAMETER]
        if list(map(id, own)) != list(map(id, parameters)) or len(set(captures)) < len(captures):
            raise ValueError("a body does not list its parameters, or lists a capture twice")
        if any(x.graph is not graph for x in used - set(captures)):
            raise ValueError("a body uses a tensor that it does not list among its captures")
        return Subgraph(tuple(graph.nodes), parameters, captures, results)

    def _tensors(self, references: Any) -> tuple[Tensor, ...]:
        return tuple(
            _at(_at(self._nodes, node).outputs, position)
            for node, position in _typed(references, list)
        )


def _backward(gradients: list[ops.Backward | str], number: int) -> ops.Backward:
    if isinstance(found := gradients[number], str):
        raise ops.UnsavedGradientError(found)
    return found
