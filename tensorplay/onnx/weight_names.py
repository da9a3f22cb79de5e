"""Editing a model before it is loaded, so that each weight is one initialiser with a telling name.

Both edits work in place, on a copy that `load` makes. Neither changes an output.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.graph import first_free
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.merged_weights import metadata, names_before_merging, torch_parameters
from tensorplay.onnx.survey import bodies_of
from tensorplay.onnx.table import full_name
from tensorplay.onnx.types import dtype_of

# What exporters call a tensor that they computed, such as a transposed weight.
_ANONYMOUS = re.compile(r"(val_|onnx::\w+_)?\d+(_\d+)?")
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
# A product's matrix is (in, out), so it must not take the name of PyTorch's (out, in) `weight`.
_ROLES = {
    "MatMul": ("kernel", "kernel"),
    **dict.fromkeys(["Conv", "ConvTranspose", "Gemm"], (None, "weight", "bias")),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (None, "W", "R", "B")),
}

_Weights = Mapping[str, onnx.TensorProto]


def separate_merged_weights(graph: onnx.GraphProto) -> None:
    """Give an initialiser of its own to each name under which a weight is read."""
    taken, parameters, weights = _all_names(graph), torch_parameters(graph), _weights(graph)
    reads = [
        (node, position, node.input[position], earlier)
        for inner in _graphs(graph)
        for node in inner.node
        for position, earlier in enumerate(names_before_merging(node, parameters))
        if node.input[position] in weights
    ]
    # For each weight, the initialiser that stands for each name that it had. If it is read under
    # its own name it stands for that, and else for the first.
    copies = {name: {name: name} for _, _, name, earlier in reads if earlier == name}
    for node, position, name, earlier in reads:
        own = copies.setdefault(name, {earlier: name})
        if earlier not in own:
            own[earlier] = _claim(name if _is_anonymous(name) else earlier, taken)
            _add_copy(graph, weights[name], own[earlier])
        node.input[position] = own[earlier]
    _replace_aliases(graph, {})


def name_weights_by_layer(graph: onnx.GraphProto) -> None:
    """Name each anonymous weight after the layer of the first node that reads it, if it has one."""
    taken, names = _all_names(graph), dict[str, str]()
    anonymous = {name for name in _weights(graph) if _is_anonymous(name)}
    for node in (node for inner in _graphs(graph) for node in inner.node):
        for name, role in itertools.zip_longest(node.input, _ROLES.get(node.op_type, ())):
            if name in anonymous and name not in names and (layer := _layer_of(node)):
                names[name] = _claim(f"{layer}.{role or name}", taken)
    for inner in _graphs(graph):
        for value in (*inner.initializer, *inner.input, *inner.output):
            value.name = names.get(value.name, value.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]


def _replace_aliases(graph: onnx.GraphProto, outer: _Weights) -> None:
    """An Identity of a weight becomes an initialiser, unless it is how the graph returns that."""
    weights, returned = {**outer, **_weights(graph)}, {output.name for output in graph.output}
    aliases = []
    for position, node in enumerate(graph.node):
        is_identity = full_name(node.op_type, node.domain) == "Identity"
        is_alias = is_identity and len(node.input) == len(node.output) == 1
        if is_alias and node.input[0] in weights and node.output[0] not in returned:
            weights[node.output[0]] = _add_copy(graph, weights[node.input[0]], node.output[0])
            aliases.append(position)
        for body in bodies_of(node):
            _replace_aliases(body, weights)
    for position in reversed(aliases):
        del graph.node[position]


def _add_copy(graph: onnx.GraphProto, weight: onnx.TensorProto, name: str) -> onnx.TensorProto:
    copy: onnx.TensorProto = graph.initializer.add()
    copy.CopyFrom(weight)
    copy.name = name
    return copy


def _layer_of(node: onnx.NodeProto) -> str:
    """From the `dynamo` exporter's list of modules around the call, or else the node's folder."""
    modules = re.findall(r"'([^']*)'", metadata(node, _TORCH_SCOPES))[:-1]
    return modules[-1] if modules else node.name.rpartition("/")[0].strip("/").replace("/", ".")


def _is_anonymous(name: str) -> bool:
    return bool(_ANONYMOUS.fullmatch(name))


def _weights(graph: onnx.GraphProto) -> _Weights:
    return {t.name: t for t in graph.initializer if t.dims and is_inexact(dtype_of(t.data_type))}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from _graphs(body)


def _all_names(graph: onnx.GraphProto) -> set[str]:
    graphs = list(_graphs(graph))
    declared = {value.name for inner in graphs for value in (*inner.initializer, *inner.input)}
    return declared | {name for inner in graphs for node in inner.node for name in node.output}


def _claim(name: str, taken: set[str]) -> str:
    """The name, or if that is taken, the first free one with a number."""
    free = first_free(name, taken.__contains__)
    taken.add(free)
    return free
