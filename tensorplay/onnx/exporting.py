"""A graph as an ONNX model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import require_visible
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import MISSING_OP, UnsupportedError
from tensorplay.onnx.types import MAX_MESSAGE_BYTES
from tensorplay.onnx.writers.builder import OPSET, Builder, Names
from tensorplay.onnx.writers.control_flow import write_nodes
from tensorplay.onnx.writers.flat_graph import FlatGraph
from tensorplay.onnx.writers.flattening import flat_copy, obstacle_of
from tensorplay.session import Session

# The first in which a tensor has metadata.
_IR_VERSION = 10

# Tensors under their own names, or by the names to give them.
Named: TypeAlias = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


def export(inputs: Named, outputs: Named, session: Session | None = None) -> onnx.ModelProto:
    """The ONNX model that computes `outputs` from `inputs`.

    Parameters
    ----------
    inputs, outputs
        Dicts of tensors by the names to give them; or a tensor or a list, under their own names.
        Any tensor can be an input, and a gradient can be an output.
    session
        Whose values of the variables become the initialisers. Without one, it is an error for an
        output to depend on a variable.

    Returns
    -------
    onnx.ModelProto
        `onnx.save` writes it to a file. One of 2 GiB or more must be saved with external data, and
        a warning says how.

    Raises
    ------
    UnsupportedError
        If the outputs need an op that ONNX cannot express.

    Examples
    --------
    >>> x = tp.placeholder("float32", (None, 3))
    >>> model = tp.onnx.export({"x": x}, {"y": tp.tanh(x)})
    >>> [value.name for value in model.graph.output]
    ['y']
    """
    if not isinstance(session, Session | None):
        raise ArgumentTypeError(f"expected a tp.Session, not {session!r}")
    names = Names()
    sources, results = _named(inputs, outputs, names)
    flat = flat_copy(list(sources.values()), list(results.values()))
    _require_expressible(flat)
    builder = Builder(names, flat)
    declared = [builder.declare(x, name) for x, name in zip(flat.inputs, sources, strict=True)]
    for node, value in _variable_values(flat, session).items():
        builder.initialise(node, value)
    write_nodes(builder, flat.nodes)
    returned = [
        builder.result(x, name, like=own)
        for x, (name, own) in zip(flat.outputs, results.items(), strict=True)
    ]
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="tensorplay")
    model.opset_import.add(domain="", version=OPSET)
    builder.fill(model.graph, declared, returned)
    if (size := builder.data_bytes(model.graph)) >= MAX_MESSAGE_BYTES:
        message = (
            f"the model has {size:,} bytes of data, and an ONNX file holds under 2 GiB; write it "
            "with onnx.save(model, path, save_as_external_data=True, convert_attribute=True)"
        )
        warnings.warn_explicit(message, UserWarning, *user_source())
    return model


def _named(inputs: Any, outputs: Any, names: Names) -> list[dict[str, Tensor]]:
    """The inputs and the outputs by name. Names that were given come before those of tensors."""
    for name in (key for side in (inputs, outputs) if isinstance(side, Mapping) for key in side):
        if not (isinstance(name, str) and name and names.fresh(name) == name):
            raise ArgumentError(f"{name!r} is not a name, or is that of an input and an output")
    sources, results = _by_name(inputs, names), _by_name(outputs, names)
    if not results:
        raise ArgumentError("a model needs at least one output")
    tensors = [_checked(x) for x in (*results.values(), *sources.values())]
    for x in tensors:
        require_visible(x, tensors[0].graph)
    if len(set(sources.values())) < len(sources):
        raise ArgumentError("a tensor is listed twice among the inputs")
    return [sources, results]


def _by_name(tensors: Any, names: Names) -> dict[str, Tensor]:
    if isinstance(tensors, Mapping):
        return dict(tensors)
    return {names.fresh(_checked(x).name): x for x in _listed(tensors)}


def _listed(tensors: Any) -> list[Any]:
    """A None stays, to be refused, since its loss would shift the other outputs."""
    if isinstance(tensors, list | tuple):
        return [leaf for item in tensors for leaf in _listed(item)]
    return [tensors]


def _checked(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        advice = '; tp.gradients gives zeros with unconnected="zero"' * (x is None)
        raise ArgumentTypeError(f"the inputs and outputs must be tensors, not {x!r}{advice}")
    return x


def _require_expressible(flat: FlatGraph) -> None:
    obstacles: dict[str, Node] = {}
    for node in flat.live_nodes():
        if obstacle := obstacle_of(node, flat):
            obstacles.setdefault(obstacle, node.origin or node)
    if obstacles:
        lines = (f"\n  {what}, first in {n.name!r} at {n.source}" for what, n in obstacles.items())
        raise UnsupportedError(f"ONNX cannot express{';'.join(lines)}", MISSING_OP)
    fed = {x.node for x in flat.inputs}
    if unfed := [n for n in flat.live_nodes() if n.op == PLACEHOLDER and n not in fed]:
        raise ArgumentError(f"the outputs need {_own_names(unfed)}; add that to the inputs")


def _variable_values(flat: FlatGraph, session: Session | None) -> dict[Node, Array]:
    nodes = [node for node in flat.live_nodes() if node.op == VARIABLE]
    if not nodes:
        return {}
    if session is None:
        raise ArgumentError(
            f"the outputs depend on variables, {_own_names(nodes)}; pass the session= that holds "
            "their values, or list them among the inputs"
        )
    values = session.run([(node.origin or node).outputs[0] for node in nodes])
    return dict(zip(nodes, values, strict=True))


def _own_names(nodes: Sequence[Node]) -> str:
    listed = ", ".join(repr((node.origin or node).name) for node in nodes[:8])
    return listed + ", ..." * (len(nodes) > 8)
