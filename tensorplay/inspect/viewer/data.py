"""All that the page knows of a graph, as plain data. Nodes refer to each other by number."""

import linecache
import sys
from collections.abc import Iterator, Sequence

from tensorplay.graph.graph import Graph
from tensorplay.graph.node import VARIABLE, Node
from tensorplay.graph.source import Source
from tensorplay.graph.tensor import Tensor
from tensorplay.inspect.nodes import (
    COLOURS,
    Placed,
    node_text,
    nodes_of,
    placed,
    role_of,
    specs_text,
)
from tensorplay.inspect.viewer.bodies import parameters_of, results_of
from tensorplay.inspect.viewer.costs import costs_of
from tensorplay.inspect.viewer.labels import cut, dimension_name, dimensions_text, short_name, shown
from tensorplay.inspect.viewer.origins import Origins
from tensorplay.inspect.viewer.rules import rules_of
from tensorplay.inspect.viewer.scopes import Box, Outline
from tensorplay.inspect.viewer.updates import updates_in
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.attributes import DIMENSION_SIZE
from tensorplay.runtime.backend import Plan
from tensorplay.runtime.profile import Profile

_LONGEST_FORMULA = 2000
_LONGEST_NUMBER = 16


def page_data(graph: Graph, profile: Profile | None, plan: Plan | None) -> dict[str, object]:
    """The nodes, their boxes and the links between them, with the costs of a run if given."""
    top = nodes_of(graph)
    items = list(placed(top))
    numbers = {item.node: number for number, item in enumerate(items)}
    costs = costs_of(numbers, profile, plan)
    origins, updates = Origins(list(numbers)), updates_in(top)
    rules, rule_numbers = rules_of(list(numbers))
    sources = {source: i for i, source in enumerate(dict.fromkeys(node.source for node in numbers))}
    roles = {x: each.name for node in numbers for x, each in parameters_of(node).items()}
    nodes = [
        _described(item, roles)
        | {
            "role": "optimiser" if item.node in updates else role_of(item.node),
            "rule": rule_numbers[item.node],
            "source": sources[item.node.source],
            "inputs": [numbers[x.node] for x in item.node.inputs],
        }
        for item in items
    ]
    links = dict.fromkeys(_links(graph, list(numbers), origins))
    return {
        "nodes": nodes,
        "outline": [_plain(each, numbers) for each in Outline(origins, updates).members(top)],
        "links": [
            [kind, numbers[a], numbers[b]] for kind, a, b in links if a in numbers and b in numbers
        ],
        "sources": _with_lines(list(sources)),
        "rules": [["\n".join(map(shown, text.split("\n"))) for text in rule] for rule in rules],
        "colours": COLOURS | {"optimiser": "#f7d9e3"},
        "costs": costs,
    }


def _described(item: Placed, roles: dict[Tensor, str]) -> dict[str, object]:
    node = item.node
    role = roles.get(node.outputs[0])
    formula = node_text(node, lambda x: roles.get(x) or x.name)
    optional = {
        "parameter": role,
        "brief": shown(_brief(node, formula)),
        "weights": node.op == VARIABLE and node.attrs["trainable"] and node.attrs["value"].size,
        "device": node.device,
        "noGrad": node.no_grad,
    }
    return {
        "name": shown(node.name),
        "label": shown(role or short_name(node)),
        "path": list(map(shown, item.path)),
        "op": shown(node.op),
        "shape": shown(specs_text(node)),
        "dimensions": shown(dimensions_text(node)),
        "formula": shown(cut(formula, _LONGEST_FORMULA)),
    } | {key: value for key, value in optional.items() if value}


def _brief(node: Node, formula: str) -> str:
    """All that the box of a number or a size needs to say; "" for any other node."""
    if node.op == DIMENSION_SIZE:
        return dimension_name(node) or f"shape[{node.attrs['axis']}]"
    return formula if node.op == CONSTANT and len(formula) <= _LONGEST_NUMBER else ""


def _links(
    graph: Graph, nodes: Sequence[Node], origins: Origins
) -> Iterator[tuple[str, Node, Node]]:
    """The relations between nodes besides inputs. page/tree.js says what each kind means."""
    yield from (("gradient", x.node, gradient.node) for x, gradient in graph._gradients)
    read_outside = _outside_readers(nodes)
    for node in nodes:
        if (original := origins.original_of(node)) is not node:
            yield "copy", original, node
        if (forward := origins.forward_of(node)) and (
            original is node or node.graph is forward.graph
        ):
            yield "rule", forward, node
        for x, parameter in parameters_of(node).items():
            yield "parameter", node, x.node
            yield "row" if parameter.next is None else "start", parameter.source.node, x.node
            if parameter.next is not None:
                yield "next", parameter.next.node, x.node
        for result, output in results_of(node):
            yield "result", result.node, node
            yield from (("exit", result.node, reader) for reader in read_outside.get(output, ()))


def _outside_readers(nodes: Sequence[Node]) -> dict[Tensor, list[Node]]:
    """The readers of each output of a node with bodies."""
    readers: dict[Tensor, list[Node]] = {}
    for node in nodes:
        for x in node.inputs:
            if x.node.subgraphs:
                readers.setdefault(x, []).append(node)
    return readers


def _plain(member: Box | Node, numbers: dict[Node, int]) -> object:
    if isinstance(member, Node):
        return numbers[member]
    members = [_plain(each, numbers) for each in member.members]
    return {"label": shown(member.label), "kind": member.kind, "members": members}


def _with_lines(sources: Sequence[Source]) -> list[list[str]]:
    """Each place and its text, but only of this program's code: a graph file can name any file."""
    modules = list(sys.modules.values())
    own = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    own.update(list(linecache.cache))
    return [
        [
            shown(source.file),
            str(source.line or ""),
            linecache.getline(*source).strip() if source.file in own else "",
        ]
        for source in sources
    ]
