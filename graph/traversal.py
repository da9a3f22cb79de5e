"""Walks over graphs. None recurses, so depth is no limit."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor

Item = TypeVar("Item", bound=Hashable)


def ancestors(
    tensors: Iterable[Tensor],
    *,
    cut: Container[Tensor] = (),
    since: int = 0,
    also: Callable[[Node], Iterable[Tensor]] | None = None,
) -> list[Node]:
    """The nodes that compute `tensors`, oldest first.

    The walk does not go behind a tensor in `cut`, nor to nodes whose serial is below `since`.
    `also` gives tensors that a node needs besides its inputs.
    """
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        node = tensor.node
        if node not in found and node.serial >= since and tensor not in cut:
            found.add(node)
            pending.extend((*node.inputs, *also(node)) if also else node.inputs)
    return sorted(found, key=lambda node: node.serial)


def post_order(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Everything reachable from `roots`, once each, and as late as its parents allow."""
    seen: set[Item] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            item, remaining = stack[-1]
            for child in remaining:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                stack.pop()
                yield item


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes` and all that their subgraphs hold, each body before the node that owns it."""
    for node in nodes:
        for body in node.subgraphs:
            yield from with_bodies(body.nodes)
        yield node
