"""Finding the initialisers that stand for several weights.

Exporters store equal tensors once, and fresh layers often start equal: every layer norm's weight is
all ones. That changes no output, but the layers then share a variable, and train as one. Weights
that a model ties on purpose are read under one name; merged ones are read under several.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import TypeAlias

from tensorplay.graph.source import user_source
from tensorplay.graph.text import abridged
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.survey import bodies_of
from tensorplay.onnx.table import full_name

# For each value, the names under which it is read.
_Reads: TypeAlias = defaultdict[str, set[str]]

# Where PyTorch's `dynamo` exporter records a model's parameters, and the call behind each node.
_TORCH_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_TORCH_CALL = "pkg.torch.onnx.fx_node"


def warn_of_merged_weights(graph: onnx.GraphProto, trainable: Container[str]) -> None:
    """Warn once, of all the `trainable` initialisers that are read under more than one name."""
    initialisers: list[tuple[str, set[str]]] = []
    _outer_reads(graph, torch_parameters(graph), initialisers)
    merged = [
        f"{name!r} also stands for {abridged(sorted(map(repr, names - {name})))}"
        for name, names in initialisers
        if len(names) > 1 and name in trainable
    ]
    if merged:
        message = (
            "the exporter merged weights that had equal values, so they are one variable and would "
            f"train as one: {abridged(merged, '; ')}. The outputs are right; to train them apart, "
            "load with separate_weights=True"
        )
        warnings.warn_explicit(message, UserWarning, *user_source())


def _outer_reads(
    graph: onnx.GraphProto, parameters: Mapping[str, str], initialisers: list[tuple[str, set[str]]]
) -> _Reads:
    """What a graph reads of the graphs around it. The reads of its initialisers join that list.

    The walk goes from the outputs backwards, so nodes that nothing needs do not count.
    """
    returned = {output.name for output in graph.output}
    reads: _Reads = defaultdict(set, {name: set() for name in returned})
    for node in reversed(graph.node):
        needed = [reads.pop(name) for name in node.output if name in reads]
        if not needed:
            continue
        is_identity = full_name(node.op_type, node.domain) == "Identity"
        for value, name in zip(node.input, names_before_merging(node, parameters), strict=True):
            if is_identity:
                reads[value].update(*needed)
            # A graph returns a value by way of an Identity, which then is no weight of its own.
            if not is_identity or not returned.isdisjoint(node.output):
                reads[value].add(name)
        for body in bodies_of(node):
            for value, names in _outer_reads(body, parameters, initialisers).items():
                reads[value] |= names
    initialisers += [(tensor.name, reads.pop(tensor.name, set())) for tensor in graph.initializer]
    for formal in graph.input:
        reads.pop(formal.name, None)
    return reads


def torch_parameters(graph: onnx.GraphProto) -> dict[str, str]:
    """The parameters' paths, such as `0.weight`, by the names that calls use: `p_0_weight`."""
    signature = metadata(graph, _TORCH_SIGNATURE)
    return dict(re.findall(r"^(\w+): \w+ target='([^'\n]*)'", signature, re.MULTILINE))


def names_before_merging(node: onnx.NodeProto, parameters: Mapping[str, str]) -> list[str]:
    """A node's inputs. The `dynamo` exporter leaves no Identity, but its calls keep the names."""
    names, arguments = list(node.input), re.findall(r"%(\w+)", metadata(node, _TORCH_CALL))
    unmatched = [parameters[argument] for argument in arguments if argument in parameters]
    if node.op_type == "Conv":  # A batch norm that was folded into it lends it only its weights.
        unmatched = [name for name in unmatched if ".running_" not in name]
    # A linear layer's product reads its weight transposed, under a name that tells nothing.
    if node.op_type == "MatMul" and unmatched and {*names}.isdisjoint(parameters.values()):
        return [*names[:-1], unmatched[0]] if names else []
    replaced = []
    for position, name in enumerate(names):
        if name in unmatched:
            unmatched.remove(name)
        elif unmatched and name in parameters.values():
            replaced.append(position)
    if node.op_type in ("Conv", "ConvTranspose", "Gemm"):  # The exporter drops a bias of zeros.
        unmatched = unmatched[: len(replaced)]
    # Pairing starts from the end, since the Add of a linear layer has only the call's last one.
    for position, name in zip(reversed(replaced), reversed(unmatched), strict=False):
        names[position] = name
    return names


def metadata(owner: onnx.GraphProto | onnx.NodeProto, key: str) -> str:
    """What an exporter recorded under a key, or "" if nothing."""
    return next((str(entry.value) for entry in owner.metadata_props if entry.key == key), "")
