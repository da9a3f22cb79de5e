"""`tp.rewrite.import_graph`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import Graph, default_graph, require_visible
from tensorplay.graph.scope import current_scope, name_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.rewrite.arguments import all_or_nothing, matching, require_usable
from tensorplay.rewrite.copying import Copier
from tensorplay.rewrite.moving import copy_from
from tensorplay.rewrite.numbering import Renumbering


@builds_nodes
def import_graph(
    other: Graph,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    scope: str | None = None,
) -> dict[str, Tensor]:
    """Copy a graph into the current one, or into the body that is being built.

    Parameters
    ----------
    other
        The graph to copy. Its variables become new ones with the same initial values, and its
        random draws get streams of their own.
    inputs
        By the name of a tensor of `other`, what takes its place: a tensor of that type and shape,
        or an array that converts as a feed would.
    scope
        A name scope for the copies. A name that is taken even so gets a number.

    Returns
    -------
    dict
        The copy of each tensor, by its name in `other`.

    Examples
    --------
    >>> with tp.Graph() as squaring:
    ...     y = tp.square(tp.placeholder("float32", (3,), name="x"), name="y")
    >>> squares = tp.rewrite.import_graph(squaring, {"x": tp.ones(3, "float32")})["y"]
    """
    if not isinstance(other, Graph):
        hint = "for an ONNX model pass model.graph, and read a file with tp.Graph.load"
        raise ArgumentTypeError(f"expected a tp.Graph, not {other!r}; {hint}")
    if other.parent is not None:
        raise ArgumentError("a body cannot be imported by itself; import the graph around it")
    edit = Copier()
    # This traces the custom gradients, which may make streams, so it comes before they are counted.
    nodes = edit.dependencies.ancestors(node.outputs[0] for node in other.nodes)
    with all_or_nothing(), nullcontext() if scope is None else name_scope(scope):
        edit.renumbering = _after_own_numbers(other)
        _put_in({} if inputs is None else inputs, other, edit)
        copy_from(other, nodes, edit)
    return {y.name: edit.stand_ins[y] for node in nodes for y in node.outputs}


def _after_own_numbers(other: Graph) -> Renumbering:
    """Reserve numbers in the current graph for the streams and loops of `other`."""
    counts = default_graph()._counts
    offsets = {kind: counts[kind] for kind in ops.NUMBERED.values()}
    counts.update(other._counts.copy())
    return Renumbering(offsets if any(offsets.values()) else {}, current_scope.get().trips)


def _put_in(inputs: Mapping[str, ArrayLike], other: Graph, edit: Copier) -> None:
    if not isinstance(inputs, Mapping):
        raise ArgumentTypeError(f"inputs must be a dict from names to tensors, not {inputs!r}")
    for key, given in inputs.items():
        old = key if isinstance(key, Tensor) else other[key]
        require_visible(old, other)
        if old in edit.stand_ins:
            raise ArgumentError(f"{old.name!r} is given twice")
        # In this name scope, a conversion or a check takes no name that a copy needs.
        with name_scope(old.node.name):
            new = matching(given, old)
            require_usable([new])
            edit.stand_ins[old] = edit.adopt(new, old)
