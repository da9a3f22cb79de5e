"""`tp.rewrite.extract`."""

from collections.abc import Iterable, Sequence

from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import Graph, append_node, default_graph, require_visible, root_of
from tensorplay.graph.modes import setting
from tensorplay.graph.node import PLACEHOLDER, Node
from tensorplay.graph.scope import Scope, changed_scope, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry.apply import GROUP
from tensorplay.registry.attributes import DIMENSION_SIZE
from tensorplay.rewrite.arguments import nested_tensors
from tensorplay.rewrite.copying import Copier, detached
from tensorplay.rewrite.moving import copy_from, free_name
from tensorplay.rewrite.shapes import Parts
from tensorplay.runtime.collector import collector_paused


@builds_nodes
def extract(outputs: object, inputs: object = ()) -> Graph:
    """A new graph of only what some tensors need, in which each node has its old name.

    Parameters
    ----------
    outputs
        A tensor, or several nested in lists, tuples and dicts.
    inputs
        Tensors at which to cut, given in the same way. Each becomes a placeholder of its name,
        shape and type, with `_` for the `:` in the name of a node's later output.

    Returns
    -------
    Graph
        Its variables have the old initial values, and with one seed it draws the same numbers.

    Examples
    --------
    >>> hidden = tp.tanh(tp.placeholder("float32", (3,)), name="hidden")
    >>> head = tp.rewrite.extract(tp.identity(tp.sum(hidden), name="total"), [hidden])
    >>> float(tp.Session(head).run("total", {"hidden": [1, 2, 3]}))
    6.0
    """
    ys = nested_tensors(outputs, "the outputs")[0]
    xs = list(dict.fromkeys(nested_tensors(inputs, "the inputs")[0]))
    source, graph, edit = _graph_of([*ys, *xs]), Graph(), Copier()
    with setting(current_scope, Scope(graph)), collector_paused():
        for x in xs:
            edit.stand_ins[x] = edit.adopt(_placeholder_for(x, source), x)
        for node, (x, axis) in _sizes_of_inputs(edit, ys, xs).items():
            parts = Parts([edit.stand_ins[x]], {"axis": axis}, [node.outputs[0].spec])
            (edit.stand_ins[node.outputs[0]],) = edit.append(node, parts).outputs
        copy_from(source, edit.dependencies.ancestors(ys, cut=edit.stand_ins), edit)
    graph._counts = source._counts.copy()
    return graph


def _graph_of(tensors: Sequence[Tensor]) -> Graph:
    if not tensors:
        raise ArgumentError("there is nothing to extract; give at least one output")
    graph = root_of(tensors[0].graph)
    for tensor in tensors:
        require_visible(tensor, graph)
    return graph


def _placeholder_for(x: Tensor, source: Graph) -> Tensor:
    if x.node.op == GROUP:
        raise ArgumentTypeError(f"{x.name!r} only runs things, so it cannot become a placeholder")
    name = x.name.replace(":", "_")
    if x.position and name in source:
        name = free_name(f"{name}_", source)
    attrs = {"shape": x.shape, "dtype": x.dtype}
    with changed_scope(device=x.device, model=detached(x.node)):
        node = append_node(default_graph(), PLACEHOLDER, (), [x.spec], attrs, name=name)
    return node.outputs[0]


def _sizes_of_inputs(
    edit: Copier, outputs: Iterable[Tensor], inputs: Sequence[Tensor]
) -> dict[Node, tuple[Tensor, int]]:
    """The nodes that measure a named dimension behind the cut, and an input's axis of that name.

    Reading it from the input spares the new graph all that lies behind only for its shape.
    """
    axes = {n: (x, i) for x in inputs for i, n in enumerate(x.shape) if isinstance(n, str)}
    if not axes:
        return {}
    cut = set(inputs)
    behind = set(ancestors(inputs))
    sizes = {
        node.outputs[0]: axes[name]
        for node in edit.dependencies.ancestors(outputs, cut=cut)
        if node.op == DIMENSION_SIZE
        and (x := node.inputs[0]) not in cut
        and x.node in behind
        and (name := x.shape[node.attrs["axis"]]) in axes
    }
    needed = edit.dependencies.ancestors(outputs, cut=cut | sizes.keys())
    read = [*(x for node in needed for x in node.inputs), *outputs]
    return {size.node: sizes[size] for size in read if size in sizes}
