"""A graph in other programs' forms: networkx, GraphML, DOT and SVG."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensorplay.graph.errors import MissingPackageError
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import Node
from tensorplay.graph.text import printable
from tensorplay.inspect.nodes import (
    COLOURS,
    Placed,
    node_text,
    nodes_of,
    placed,
    role_of,
    specs_text,
)

if TYPE_CHECKING:
    import networkx

# Graphviz refuses a string of more than 16,384 bytes, and an escape takes up to ten.
_LONGEST_LINE = 400
# It recurses on clusters, so deeper scopes stay in the label.
_DEEPEST_CLUSTER = 16


def to_networkx(graph: Graph, *, bodies: bool = False) -> networkx.MultiDiGraph:
    """A graph in networkx's form, with a node for each name and an edge for each input.

    Parameters
    ----------
    graph
        The graph.
    bodies
        Whether the nodes inside control flow are there too, named like `scan_1:body:add_1`.

    Returns
    -------
    networkx.MultiDiGraph
        Nodes have `op`, `role`, `shape`, `dtype`, `formula` and `source`, and where it applies,
        `gradient_of` and `device`. Edges have `input` and `output` positions.
    """
    import networkx

    result = networkx.MultiDiGraph()
    items = _items(graph, bodies)
    keys = {item.node: item.key for item in items}
    for node, key in keys.items():
        forward = node.gradient_of
        optional = {
            "gradient_of": forward and keys.get(forward, forward.name),
            "device": node.device,
        }
        result.add_node(
            key,
            op=node.op,
            role=role_of(node),
            shape=node.outputs[0].shape,
            dtype=node.outputs[0].dtype.name,
            formula=node_text(node),
            source=str(node.source),
            **{name: value for name, value in optional.items() if value},
        )
        for position, x in enumerate(node.inputs):
            result.add_edge(keys[x.node], key, input=position, output=x.position)
        for y in (y for body in node.subgraphs for y in body.results if y.node in keys and bodies):
            result.add_edge(keys[y.node], key, input=-1, output=y.position)
    return result


def to_graphml(graph: Graph, *, bodies: bool = False) -> str:
    """`to_networkx` as GraphML, for Gephi, yEd or Cytoscape.

    Parameters
    ----------
    graph, bodies
        As for `to_networkx`.

    Returns
    -------
    str
        The file's text. Unprintable characters in names are escaped.
    """
    import networkx

    original, plain = to_networkx(graph, bodies=bodies), networkx.MultiDiGraph()
    for key, data in original.nodes(data=True):
        plain.add_node(
            printable(key), **{name: printable(str(value)) for name, value in data.items()}
        )
    for number, (tail, head, data) in enumerate(original.edges(data=True)):
        plain.add_edge(printable(tail), printable(head), number, **data)
    return "\n".join(networkx.generate_graphml(plain)) + "\n"


def to_dot(graph: Graph, *, bodies: bool = True) -> str:
    """A graph in Graphviz's language, with a cluster for each name scope.

    Parameters
    ----------
    graph
        The graph.
    bodies
        Whether the nodes inside control flow are there too, in a cluster for each body.

    Returns
    -------
    str
        The DOT source.
    """
    items = _items(graph, bodies)
    numbers = {item.node: number for number, item in enumerate(items)}
    lines = [
        "digraph {",
        'graph [fontname="Helvetica" fontsize=10 labeljust=l style=rounded color="#aaaaaa"]',
        'node [shape=box style="filled,rounded" fontname="Helvetica" fontsize=10 color="#777777"]',
        'edge [color="#555555" arrowsize=0.6]',
        *_clusters(list(enumerate(items)), 0),
    ]
    for node, number in numbers.items():
        lines += [f"n{numbers[x.node]} -> n{number}" for x in node.inputs]
        results = dict.fromkeys(y.node for body in node.subgraphs for y in body.results if bodies)
        lines += [f"n{numbers[result]} -> n{number} [style=dashed]" for result in results]
    return "\n".join([*lines, "}\n"])


def to_svg(graph: Graph, *, bodies: bool = True) -> str:
    """`to_dot` as a picture. It needs pygraphviz, and suits some hundreds of nodes.

    Parameters
    ----------
    graph, bodies
        As for `to_dot`.

    Returns
    -------
    str
        The SVG file's text.
    """
    source = to_dot(graph, bodies=bodies)
    try:
        import pygraphviz
    except ImportError:
        raise MissingPackageError("SVG needs pygraphviz: pip install pygraphviz") from None
    return str(pygraphviz.AGraph(string=source).draw(format="svg", prog="dot").decode())


def _items(graph: Graph, bodies: bool) -> list[Placed]:
    nodes = nodes_of(graph)
    return list(placed(nodes)) if bodies else [Placed(node, ()) for node in nodes]


def _scopes(item: Placed) -> list[str]:
    bodies = [
        f"{name} ({label})" for name, label in zip(item.path[::2], item.path[1::2], strict=True)
    ]
    return [*bodies, *item.node.name.split("/")[:-1]][:_DEEPEST_CLUSTER]


def _clusters(items: list[tuple[int, Placed]], depth: int) -> Iterator[str]:
    inner: dict[str, list[tuple[int, Placed]]] = {}
    for number, item in items:
        if scopes := _scopes(item)[depth:]:
            inner.setdefault(scopes[0], []).append((number, item))
        else:
            yield f"n{number} [{_style(item.node)}]"
    for scope, members in inner.items():
        yield f"subgraph cluster_{members[0][0]}_{depth} {{ label={_quoted(scope)}"
        yield from _clusters(members, depth + 1)
        yield "}"


def _style(node: Node) -> str:
    label = _quoted(node.name, f"{node.op}  {specs_text(node)}")
    tooltip = _quoted(f"{node.op} built at {node.source}".replace("\\", "/"))
    return f'label={label} tooltip={tooltip} fillcolor="{COLOURS[role_of(node)]}"'


def _quoted(*lines: str) -> str:
    """Lines as one DOT string, in which Graphviz finds no escape and no entity."""
    table = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return (
        '"' + "\\n".join(printable(line[:_LONGEST_LINE]).translate(table) for line in lines) + '"'
    )
