"""An ONNX model as a graph."""

from __future__ import annotations

import copy
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorplay.arrays.creation import placeholder
from tensorplay.arrays.variables import Variable
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.dtypes import as_array
from tensorplay.graph.errors import (
    ArgumentTypeError,
    FileFormatError,
    ShapeError,
    UnknownNameError,
)
from tensorplay.graph.graph import Graph
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.node import Node
from tensorplay.graph.scope import Scope, current_scope
from tensorplay.graph.shapes import Dimension, Shape, as_shape, may_match
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.onnx.definitions import opsets_of
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import MISSING_TYPE, NotStaticError, UnsupportedError
from tensorplay.onnx.files import ModelSource, read_model
from tensorplay.onnx.merged_weights import warn_of_merged_weights
from tensorplay.onnx.survey import require_supported
from tensorplay.onnx.translation import Frame, Translator, plain_name
from tensorplay.onnx.types import dtype_of
from tensorplay.onnx.weight_names import name_weights_by_layer, separate_merged_weights
from tensorplay.registry import ops
from tensorplay.registry.apply import constant_node


@dataclass(frozen=True, eq=False)
class Model:
    """A loaded model: its graph, and its tensors in dicts by their ONNX names.

    Attributes
    ----------
    graph
        A new graph, to run or to build on.
    inputs
        The placeholders.
    outputs
        The model's results.
    variables
        Its floating initialisers.
    tensors
        Every value outside a body that the outputs are computed from, but for shape arithmetic.
    """

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    variables: dict[str, Variable] = field(repr=False)
    tensors: dict[str, Tensor] = field(repr=False)


def load(
    model_or_path: ModelSource,
    *,
    shapes: Mapping[str, Sequence[Dimension]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    separate_weights: bool = False,
    layer_names: bool = False,
    update_statistics: bool = False,
) -> Model:
    """Build a new graph from an ONNX model. Its floating initialisers become variables.

    It warns if the exporter merged weights that had equal values, since those would train as one.

    Parameters
    ----------
    model_or_path
        A path, an `onnx.ModelProto` or its bytes. External data is read only for a path, and only
        from that file's folder.
    shapes
        Shapes by input name, to give what the model leaves unknown.
    constants
        Values by the name of an input or an initialiser, which then is a constant.
    separate_weights
        Whether merged weights become a variable each, under the names that they had.
    layer_names
        Whether a weight with a name like `val_81` is named after its layer, where the file tells
        that: `encoder.0.query.kernel`.
    update_statistics
        Whether an optimiser's step updates the running statistics of each `BatchNormalization`
        that was exported in training mode.

    Returns
    -------
    Model
        The last three keywords change its variables, so a checkpoint needs the same ones.

    Raises
    ------
    UnsupportedError
        If the model needs an op, a type or an opset that does not load.

    Examples
    --------
    >>> x = tp.placeholder("float32", ())
    >>> model = tp.onnx.load(tp.onnx.export({"x": x}, {"y": x * x}))
    >>> with model.graph:
    ...     (slope,) = tp.gradients(model.outputs["y"], model.inputs["x"])
    >>> float(tp.Session(model.graph).run(slope, {"x": 3}))
    6.0
    """
    model, path = read_model(model_or_path)
    require_supported(model)
    if model is model_or_path and (separate_weights or layer_names):
        model = copy.deepcopy(model)
    if separate_weights:
        separate_merged_weights(model.graph)
    if layer_names:
        name_weights_by_layer(model.graph)
    given = _by_name(shapes, "shapes"), _by_name(constants, "constants")
    loaded = build(model, path, *given, update_statistics=update_statistics)
    statistics = _statistics(loaded) if update_statistics else set()
    changing = {name for name, x in loaded.variables.items() if x.trainable or x in statistics}
    warn_of_merged_weights(model.graph, changing)
    return loaded


def _statistics(model: Model) -> set[Tensor]:
    """Those that a step updates. It warns if there are none."""
    nodes = with_bodies(model.graph.nodes)
    found = {node.inputs[1] for node in nodes if node.op == ops.MOVING_AVERAGE}
    if not found:
        message = (
            "update_statistics=True does nothing, as no BatchNormalization is in training mode; in "
            "PyTorch, export with dynamo=False and training=torch.onnx.TrainingMode.TRAINING"
        )
        warnings.warn_explicit(message, UserWarning, *user_source())
    return found


def build(
    model: onnx.ModelProto,
    path: Path | None,
    shapes: Mapping[str, Any],
    constants: Mapping[str, Any],
    *,
    update_statistics: bool = False,
) -> Model:
    """`load`, of a model that has been read and surveyed."""
    graph, translator = Graph(), Translator(model, path, update_statistics)
    with setting(current_scope, Scope(graph)), setting(grad_enabled, True):
        values = _constants(translator, model.graph, constants)
        inputs = _placeholders(translator, model.graph, shapes, values)
        translator.knowledge.input_names.update({x: name for name, x in inputs.items()})
        frame = Frame(ChainMap(values | inputs), opsets_of(model.opset_import), {})
        results = zip(model.graph.output, translator.graph(model.graph, frame), strict=True)
        outputs = {output.name: _output(translator, output.name, x) for output, x in results}
    kept = set(ancestors([*inputs.values(), *outputs.values()]))
    graph._forget([node for node in graph.nodes if node not in kept])
    tensors = {
        name: x
        for name, value in frame.values.items()
        if isinstance(value, Tensor)
        and (x := translator.roundings.unrounded.get(value, value)).node in kept
    }
    variables = [
        (name, x) for name, xs in translator.variables.items() for x in xs if x.node in kept
    ]
    # An output's name goes to its `identity`, and the node that computes it stays in its scope.
    others = [(n, x) for n, x in tensors.items() if n not in outputs or "/" not in x.node.name]
    _name_nodes(graph, [*inputs.items(), *variables, *outputs.items(), *others])
    return Model(graph, inputs, outputs, dict(variables), tensors)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initialiser to default to."""
    initialised = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initialised]


def _by_name(given: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ArgumentTypeError(f"{what} must be a dict by name, not a {type(given).__name__}")
    return given or {}


def _require_known(names: Iterable[str], choices: Iterable[str]) -> None:
    listed = list(choices)
    for name in names:
        if name not in listed:
            raise UnknownNameError(f"the model has no input {name!r}; it has {listed[:20]}")


def _constants(
    translator: Translator, graph: onnx.GraphProto, constants: Mapping[str, Any]
) -> dict[str, Tensor]:
    declared = {v.name: (v.type.tensor_type.elem_type, _declared_shape(v)) for v in graph.input}
    for tensor in graph.initializer:
        declared.setdefault(tensor.name, (tensor.data_type, tuple(tensor.dims)))
    _require_known(constants, declared)
    tensors = {}
    for name, value in constants.items():
        code, shape = declared[name]
        with translator.at("input", name):
            tensors[name] = constant_node(as_array(value, dtype_of(code)))
        _require_fit(name, tensors[name].shape, shape)
    return tensors


def _placeholders(
    translator: Translator,
    graph: onnx.GraphProto,
    shapes: Mapping[str, Any],
    constants: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    values = [value for value in fed_inputs(graph) if value.name not in constants]
    _require_known(shapes, (value.name for value in values))
    inputs: dict[str, Tensor] = {}
    for value in values:
        name, shape = value.name, _declared_shape(value)
        if name in inputs or not value.type.tensor_type.elem_type:
            raise FileFormatError(f"the input {name!r} is declared twice, or without a type")
        if name in shapes:
            _require_fit(name, as_shape(shapes[name]), shape)
            shape = as_shape(shapes[name])
        if shape is None:
            raise NotStaticError(f"the input {name!r} has no rank; give its shape with shapes=")
        with translator.at("input", name):
            inputs[name] = placeholder(dtype_of(value.type.tensor_type.elem_type), shape)
    return inputs


def _require_fit(name: str, shape: Shape, declared: Shape | None) -> None:
    if not (declared is None or may_match(shape, declared)):
        raise ShapeError(f"{name!r} has shape {declared} in the model, and so not {shape}")


def _declared_shape(value: onnx.ValueInfoProto) -> Shape | None:
    tensor = value.type.tensor_type
    return tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dimension(dimension: Any) -> Dimension:
    """Some exporters write -1 or "?" for any size."""
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in ("", "?") else str(dimension.dim_param)


def _output(translator: Translator, name: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise UnsupportedError(f"the output {name!r} is a sequence, not a tensor", MISSING_TYPE)
    with translator.at("output", name):
        return ops.identity(x)


def _name_nodes(graph: Graph, named: Iterable[tuple[str, Tensor]]) -> None:
    """Give nodes the names of their values. The first claim holds, and automatic names give way."""
    claimed: set[Node] = set()
    for name, x in named:
        if x.node in claimed or x.position:
            continue
        wanted = plain_name(name)
        if wanted in graph and (holder := graph[wanted].node) not in claimed:
            graph._rename(holder, f"{wanted}_")
        graph._rename(x.node, wanted)
        claimed.add(x.node)
        if isinstance(x, Variable):
            x._finalize_name()
