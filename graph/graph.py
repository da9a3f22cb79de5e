"""The append-only container of nodes."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakSet

from tensorplay.graph.consumers import Consumers
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, StateError, UnknownNameError
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import grad_enabled
from tensorplay.graph.node import CUSTOM_GRADIENT, PLACEHOLDER, VARIABLE, Node, Subgraph
from tensorplay.graph.scope import checked_name, current_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors

if TYPE_CHECKING:
    from tensorplay.arrays.variables import Variable

# Some gigabytes of nodes, and about as many as a file's description can hold.
MAX_NODES = 5_000_000

_serials = itertools.count()
_NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


class Graph:
    """A computation: immutable nodes, in the order in which they were built.

    Inside `with graph:` new nodes go to it. Outside any such block they go to the graph of their
    operands, or else to `tp.default_graph()`. `graph[name]` finds a tensor, and `len(graph)` counts
    the nodes.

    Examples
    --------
    >>> with tp.Graph() as graph:
    ...     x = tp.placeholder("float64", (), name="x")
    ...     y = tp.exp(x, name="y")
    >>> tp.Session(graph).run(graph["y"], {"x": 0})
    array(1.)
    """

    def __init__(self) -> None:
        # The graph around this one, while it holds the body of a control-flow node.
        self.parent: Graph | None = None
        self._order: dict[Node, None] = {}
        self._nodes: dict[str, Node] = {}
        self._next_suffix: dict[str, int] = {}
        self._counts: Counter[str] = Counter()
        self._consumers = Consumers()
        # The serial of the oldest custom gradient's node, here or in a body.
        self._first_custom_gradient: int | None = None
        # Each x that `tp.gradients` was asked about here, with its answer. Only the viewer asks.
        self._gradients: list[tuple[Tensor, Tensor]] = []
        self._finalized = False
        self._lock = new_lock()

    @property
    def nodes(self) -> list[Node]:
        """Every node, inputs before their consumers."""
        return list(self._order)

    @property
    def variables(self) -> list[Variable]:
        """Every variable, oldest first."""
        return [cast("Variable", node.outputs[0]) for node in self.nodes if node.op == VARIABLE]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as one file, with its variables' initial values.

        The values that a session has given them are saved by `Session.save`.

        Parameters
        ----------
        path
            The file. One that exists is replaced only once the new one is whole.
        """
        from tensorplay.files.writing import save_graph

        save_graph(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Graph:
        """Read a graph that `save` wrote. Every node is checked, and no code from the file runs.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Graph
            A new graph, whose tensors are found by name.

        Examples
        --------
        >>> with tp.Graph() as graph:
        ...     y = tp.multiply(tp.placeholder("int64", (), name="x"), 2, name="y")
        >>> graph.save("double.tpg")
        >>> tp.Graph.load("double.tpg")["y"].eval({"x": 21})
        array(42)
        """
        from tensorplay.files.reading import load_graph

        return load_graph(path)

    def __reduce__(self) -> tuple[object, ...]:
        from tensorplay.files.pickling import reduced

        return reduced(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Graph:
        from tensorplay.files.pickling import deep_copy

        return deep_copy(self, memo)

    def __copy__(self) -> Graph:
        """A node belongs to one graph, so a copy cannot share any."""
        return self.__deepcopy__({})

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from tensorplay.inspect.notebook import pictures

        return pictures(self)

    def _all_nodes(self) -> list[Node]:
        """`nodes`, with any that were taken back as unused but that a rule kept, and used later."""
        return ancestors(node.outputs[0] for node in self.nodes)

    def _nodes_from(self, start: int) -> list[Node]:
        """`nodes[start:]`, in time that does not grow with `start`."""
        with self._lock:
            return list(itertools.islice(reversed(self._order), max(len(self) - start, 0)))[::-1]

    def _consumers_of(self, tensor: Tensor) -> list[Node]:
        with self._lock:
            self._consumers.add(self._nodes_from(self._consumers.count))
            return list(self._consumers.of.get(tensor, ()))

    def finalize(self) -> None:
        """Refuse further nodes, so that a loop cannot grow the graph by accident."""
        self._finalized = True

    def __len__(self) -> int:
        return len(self._nodes)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __getitem__(self, name: str) -> Tensor:
        """The output of the node `"name"`, or its second output for `"name:1"`."""
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a graph is indexed by name, not by {name!r}; see .nodes")
        tensor = self._find(name)
        if tensor is None:
            import difflib

            close = difflib.get_close_matches(name, list(self._nodes)[:5000], n=1)
            advice = f"did you mean {close[0]!r}?" if close else "name one with tp.identity"
            raise UnknownNameError(f"the graph has no tensor named {name!r}; {advice}")
        return tensor

    def __enter__(self) -> Self:
        scope = current_scope.get()
        inside_own_body = scope.graph is not None and root_of(scope.graph) is self
        inner = scope if inside_own_body else scope._replace(graph=self, trips=())
        current_scope.set(inner._replace(outer=scope))
        return self

    def __exit__(self, *_: object) -> None:
        outer = current_scope.get().outer
        assert outer is not None
        current_scope.set(outer)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} nodes>"

    def _find(self, name: str) -> Tensor | None:
        node_name, colon, position = name.partition(":")
        node = self._nodes.get(node_name)
        outputs = {str(tensor.position): tensor for tensor in node.outputs} if node else {}
        return outputs.get(position if colon else "0")

    def _unique_name(self, op: str, name: str | None) -> str:
        base = current_scope.get().prefix + (op if name is None else checked_name(name))
        if name is not None:
            holder = self._nodes.get(base)
            if holder is None:
                return base
            if op in (PLACEHOLDER, VARIABLE):
                again = "; to run a notebook's cell again, start it with tp.reset_default_graph()"
                raise ArgumentError(
                    f"the name {base!r} is taken by the {holder.op} built at {holder.source}; "
                    f"choose another, or use tp.name_scope{again * (self is _default)}"
                )
        suffix = self._next_suffix.get(base, 1)
        while (numbered := f"{base}_{suffix}") in self._nodes:
            suffix += 1
        self._next_suffix[base] = suffix + 1
        return numbered

    def _forget(self, nodes: Iterable[Node]) -> None:
        """Take back nodes that a call made and then had no use for."""
        for node in nodes:
            del self._nodes[node.name], self._order[node]
        self._consumers = Consumers()

    def _rename(self, node: Node, name: str) -> None:
        """Give a variable the name, or if that is taken, the first free one with a number."""
        with self._lock:
            del self._nodes[node.name]
            object.__setattr__(node, "name", first_free(name, self._nodes.__contains__))
            self._nodes[node.name] = node

    def _truncate(self, length: int) -> None:
        """Take back the nodes of a call that failed, and the names that they used."""
        if self._consumers.count > length:
            self._consumers = Consumers()
        while len(self._nodes) > length:
            node, _ = self._order.popitem()
            del self._nodes[node.name]
            self._next_suffix.pop(node.name.rpartition("_")[0], None)


class ScratchGraph(Graph):
    """The library's own graph for one job. It may use any other's tensors, and adds to none."""

    def __init__(self) -> None:
        super().__init__()
        # Its streams and loops may run beside those of a user's graph, which count from 1.
        self._counts.update(stream=2**32, loop=2**32)


_default = Graph()
_former_defaults: WeakSet[Graph] = WeakSet()


def default_graph() -> Graph:
    """The graph that new nodes go to.

    Returns
    -------
    Graph
        That of the innermost `with graph:` block, or else the process's own.
    """
    return root_of(current_scope.get().graph or _default)


def reset_default_graph() -> None:
    """Make the process's own graph a new and empty one, so that a notebook's cell can run again.

    The old graph's tensors and sessions go on working, apart from the new one's. A graph that is
    entered by `with graph:` is not touched.
    """
    global _default
    _former_defaults.add(_default)
    _default = Graph()


def root_of(graph: Graph) -> Graph:
    """The top-level graph that `graph` is a body in, or `graph` itself."""
    while graph.parent is not None:
        graph = graph.parent
    return graph


def next_number(graph: Graph, kind: str) -> int:
    """A number that no other thing of this kind has in the graph or its bodies."""
    counts = root_of(graph)._counts
    counts[kind] += 1
    return counts[kind]


def first_free(name: str, is_taken: Callable[[str], bool]) -> str:
    """The first of `name`, `name_1`, `name_2` and so on that is not taken."""
    numbered = (f"{name}_{number}" for number in itertools.count(1))
    return next(itertools.filterfalse(is_taken, itertools.chain([name], numbered)))


def next_serial() -> int:
    """A number above the serial of every node so far, and below that of every later one."""
    return next(_serials)


def require_capacity(graph: Graph, count: int) -> None:
    """Raise unless the graph may have `count` more nodes."""
    if len(graph._nodes) + count > MAX_NODES:
        raise StateError(
            f"the graph would have more than the limit of {MAX_NODES:,} nodes; work on whole "
            "tensors, and write a long loop with tp.scan or tp.while_loop"
        )


def append_node(
    graph: Graph,
    op: str,
    inputs: Sequence[Tensor],
    specs: Sequence[TensorSpec],
    attrs: Mapping[str, Any],
    *,
    subgraphs: Sequence[Subgraph] = (),
    name: str | None = None,
    outputs: Sequence[Tensor] | None = None,
    model: Node | None = None,
    declaration: object = None,
) -> Node:
    """Add a node, which stands for `model` if there is one.

    `outputs` supplies blank instances, for subclasses of Tensor. `declaration` is the registry's
    record of the op; a copy of `model` keeps the one that `model` has.
    """
    if graph._finalized:
        raise StateError("the graph is finalized; build every node before graph.finalize()")
    require_capacity(graph, 1)
    for tensor in inputs:
        if tensor._node.graph is not graph:
            require_visible(tensor, graph)
    if model is not None and model.op == op:
        declaration = declaration or model._declaration
    scope = current_scope.get()
    model = model or scope.model
    located = scope.origin or model
    tensors = tuple(outputs or [object.__new__(Tensor) for _ in specs])
    with graph._lock:
        node = Node(
            op=op,
            name=graph._unique_name(op, name),
            inputs=tuple(inputs),
            outputs=tensors,
            attrs=MappingProxyType(dict(attrs)) if attrs else _NO_ATTRIBUTES,
            subgraphs=tuple(subgraphs),
            device=scope.device,
            gradient_of=scope.gradient_of or (model and model.gradient_of),
            aggregates=model.aggregates if model else scope.aggregates,
            source=located.source if located else scope.source or user_source(),
            no_grad=model.no_grad if model else not grad_enabled.get(),
            graph=graph,
            serial=next(_serials),
            origin=scope.origin,
            _declaration=declaration,
        )
        for position, (tensor, spec) in enumerate(zip(tensors, specs, strict=True)):
            tensor._attach(node, position, spec)
        graph._nodes[node.name], graph._order[node] = node, None
    if op == CUSTOM_GRADIENT and (root := root_of(graph))._first_custom_gradient is None:
        root._first_custom_gradient = node.serial
    return node


def is_visible(tensor: Tensor, graph: Graph) -> bool:
    """Whether `tensor` belongs to `graph` or to a graph around it."""
    while graph is not tensor.graph and graph.parent is not None:
        graph = graph.parent
    return graph is tensor.graph or (isinstance(graph, ScratchGraph) and not tensor.graph.parent)


def require_visible(tensor: Tensor, graph: Graph) -> None:
    """Raise unless a node of `graph` can have `tensor` as an input."""
    if is_visible(tensor, graph):
        return
    described = f"{tensor.name!r} (built at {tensor.node.source})"
    if current_scope.get().is_expansion:
        raise ArgumentError(f"an expansion cannot close over {described}; pass it as an input")
    if root_of(tensor.graph) is root_of(graph):
        raise ArgumentError(
            f"{described} exists only inside a control-flow body, a vmap or a checkpoint; "
            "pass it in as an argument, or return it from the body"
        )
    advice = (
        "after tp.reset_default_graph(), make the earlier tensors and sessions again"
        if any(root_of(each) in _former_defaults for each in (tensor.graph, graph))
        else "build everything under one `with graph:`"
    )
    raise ArgumentError(f"{described} belongs to another graph; {advice}")
