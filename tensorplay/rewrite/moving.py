"""Copying nodes from one graph to another, under their own names where those are free."""

from __future__ import annotations

from collections.abc import Iterable

from tensorplay.graph.building import current_graph
from tensorplay.graph.graph import Graph, default_graph, first_free
from tensorplay.graph.node import Node
from tensorplay.graph.scope import current_scope
from tensorplay.graph.subgraphs import replay
from tensorplay.rewrite.copying import Copier


def copy_from(source: Graph, nodes: Iterable[Node], edit: Copier) -> None:
    """Copy nodes of `source` to the current graph, except those whose outputs have stand-ins."""
    replay(
        nodes,
        edit.stand_ins,
        lambda node, inputs: edit.copy(node, inputs, free_name(node.name, source)),
    )


def free_name(wanted: str, source: Graph) -> str:
    """`wanted`, or if that is taken here, a numbered name that no node of `source` will want."""
    prefix, graphs = current_scope.get().prefix, (current_graph(), default_graph())

    def is_taken(name: str) -> bool:
        is_reserved = name != wanted and name in source._nodes
        return is_reserved or any(prefix + name in graph._nodes for graph in graphs)

    return first_free(wanted, is_taken)
