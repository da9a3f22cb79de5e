"""Pickles and copies of a graph: its file's bytes, and what Python knows of it besides.

Pickles name `unpickled`, so that keeps its place and its arguments.
"""

import copy
from collections.abc import Mapping
from typing import TypeAlias

from tensorplay.arrays.variables import Variable
from tensorplay.files.reading import graph_from_bytes
from tensorplay.files.writing import graph_pieces, warn_of_merged_declarations
from tensorplay.graph.graph import Graph
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.twins import Memo, withdraw_twins
from tensorplay.registry.op import Op
from tensorplay.registry.table import is_stock, revision_named

# The class of each tensor that a file would give another, such as an optimiser's step, by name.
_Classes: TypeAlias = Mapping[str, type[Tensor]]
# The name, declaration and revision of each op that is a user's or has a user's rule, by node.
_Revisions: TypeAlias = Mapping[int, tuple[str, str, str]]
_IN_THE_FILE = (
    "parent",
    "_order",
    "_nodes",
    "_consumers",
    "_gradients",
    "_first_custom_gradient",
    "_lock",
)


def reduced(graph: Graph) -> tuple[object, ...]:
    """What `pickle` stores for a graph."""
    with graph._lock:
        pieces, used = graph_pieces(graph)
        revisions = {
            number: (op.name, op.declaration, op.revision)
            for number, op in enumerate(used)
            if not is_stock(op)
        }
        arguments = (type(graph), b"".join(pieces), _classes(graph), revisions)
        return unpickled, arguments, _other_state(graph)


def unpickled(
    kind: type[Graph], content: bytes, classes: _Classes, revisions: _Revisions | None = None
) -> Graph:
    """The graph that `reduced` describes, without its other state.

    Nodes keep their ops in the process that pickled them. Another finds ops as it does for a file.
    """
    revisions = revisions or {}
    known = {each: revision_named(each[2]) for each in set(revisions.values())}
    warn_of_merged_declarations(each[:2] for each, op in known.items() if op is None)
    kept = {number: op for number, each in revisions.items() if (op := known[each])}
    return _rebuilt(kind, content, _blanks(classes), kept)


def deep_copy(graph: Graph, memo: Memo) -> Graph:
    """A graph like this one, which shares nothing with it."""
    with graph._lock:
        twins = withdraw_twins(graph, memo)
        pieces, used = graph_pieces(graph)
        content, state = b"".join(pieces), _other_state(graph)
        outputs = _blanks(_classes(graph)) | {x.name: twin for x, twin in twins.items()}
    made = memo[id(graph)] = _rebuilt(type(graph), content, outputs, dict(enumerate(used)))
    for original, twin in twins.items():
        twin.__setstate__(copy.deepcopy(original.__getstate__(), memo))
    vars(made).update(copy.deepcopy(state, memo))
    return made


def _rebuilt(
    kind: type[Graph], content: bytes, outputs: Mapping[str, Tensor], kept: Mapping[int, Op]
) -> Graph:
    graph = graph_from_bytes(content, outputs, kept)
    graph.__class__ = kind
    return graph


def _classes(graph: Graph) -> _Classes:
    outputs = (y for node in graph.nodes for y in node.outputs)
    return {y.name: type(y) for y in outputs if type(y) not in (Tensor, Variable)}


def _blanks(classes: _Classes) -> dict[str, Tensor]:
    return {name: object.__new__(kind) for name, kind in classes.items()}


def _other_state(graph: Graph) -> dict[str, object]:
    """With it, the copy names and numbers new nodes as the original would."""
    return {key: value for key, value in vars(graph).items() if key not in _IN_THE_FILE}
