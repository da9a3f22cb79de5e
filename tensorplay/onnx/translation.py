"""Building a model's nodes in order: by a converter, or else from a definition in other ops."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorplay.arrays.variables import Variable
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentTypeError, FileFormatError, adopt
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.source import Source, user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import printable
from tensorplay.onnx import definitions, survey
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import MISSING_TYPE, UnsupportedError
from tensorplay.onnx.files import read_array
from tensorplay.onnx.halves import Roundings
from tensorplay.onnx.operation import Knowledge, Operation, TensorList
from tensorplay.onnx.table import find_converter, full_name
from tensorplay.onnx.types import TRAINABLE
from tensorplay.registry.apply import constant_node

_Kinds = onnx.AttributeProto
# For an op, its inputs that are statistics or settings, though exporters store them as weights.
_NOT_WEIGHTS = {
    "BatchNormalization": slice(3, None),
    **dict.fromkeys(
        ["Clip", "DequantizeLinear", "Dropout", "Pad", "QuantizeLinear"], slice(1, None)
    ),
}


@dataclass(frozen=True)
class Frame:
    """What the nodes of one graph or function can refer to."""

    values: ChainMap[str, Any]
    opsets: definitions.Opsets
    # The attributes of the node that called the function.
    attributes: Mapping[str, onnx.AttributeProto]
    depth: int = 0


class Translator:
    """Builds the nodes of one model in the current graph."""

    def __init__(self, model: onnx.ModelProto, path: Path | None, updates_statistics: bool) -> None:
        self.knowledge = Knowledge(updates_statistics=updates_statistics)
        self.roundings = Roundings()
        # Those of different bodies may have one name.
        self.variables: dict[str, list[Variable]] = {}
        self._path, self._functions = path, survey.functions_of(model)
        self._count = 0
        # A model that is not in a file is known by the line that loads it.
        self._origin = str(path or user_source())

    def at(self, kind: str, name: str) -> AbstractContextManager[None]:
        """Give the nodes built inside a part of the model as their source."""
        return changed_scope(source=Source(f"{self._origin}, {printable(kind)} {name!r}", 0))

    def graph(self, graph: onnx.GraphProto, frame: Frame) -> list[Any]:
        """The graph's outputs. `frame` has its inputs, and gains all that it computes."""
        given = set(frame.values.maps[0])
        settings = {
            name for n in graph.node for name in n.input[_NOT_WEIGHTS.get(n.op_type, slice(0))]
        }
        for tensor in graph.initializer:
            if tensor.name not in given:
                with self.at("initialiser", tensor.name):
                    _define(frame, tensor.name, self._initialiser(tensor, tensor.name in settings))
        self._nodes(graph.node, frame)
        return [_look_up(frame, output.name) for output in graph.output]

    def _initialiser(self, tensor: onnx.TensorProto, is_setting: bool) -> Tensor:
        value = read_array(tensor, self._path)
        marks = {entry.key: entry.value == "true" for entry in tensor.metadata_props}
        if not (is_inexact(value.dtype) or TRAINABLE in marks):
            return constant_node(value)
        # A body that is built again, for another trip, finds its variables.
        for earlier in self.variables.setdefault(tensor.name, []):
            held = earlier.node.attrs["value"]
            if held.dtype == value.dtype and np.array_equal(held, value, equal_nan=True):
                return earlier
        is_weight = value.ndim > 0 and not is_setting
        variable = Variable(value, trainable=marks.get(TRAINABLE, is_weight), dtype=value.dtype)
        self.variables[tensor.name].append(variable)
        return variable

    def _nodes(self, nodes: Iterable[onnx.NodeProto], frame: Frame) -> None:
        survey.require_shallow(frame.depth)
        for node in nodes:
            label = node.name or next(iter(node.output), "")
            try:
                with changed_scope(prefix=_folder_of(node)), self.at(f"{node.op_type} node", label):
                    self._node(node, frame)
            except Exception as error:
                adopted = adopt(error, "the node does not fit its inputs or attributes")
                where = f"in the ONNX node {label!r}, a {printable(str(node.op_type))}"
                adopted.args = (f"{adopted.args[0]}\n  {where}",)
                raise adopted from (error.__cause__ if adopted is error else error)

    def _node(self, node: onnx.NodeProto, frame: Frame) -> None:
        self._count += 1
        if self._count > survey.MAX_NODES:
            raise FileFormatError(f"written out, the model has over {survey.MAX_NODES} nodes")
        inputs = [_look_up(frame, name) if name else None for name in node.input]
        outputs = self._outputs(_with_attributes(node, frame.attributes), inputs, frame)
        for position, name in enumerate(node.output):
            if name and (position >= len(outputs) or outputs[position] is None):
                raise UnsupportedError(f"its converter does not give the output {name!r}")
            if name:
                _define(frame, name, outputs[position])

    def _outputs(self, node: onnx.NodeProto, inputs: list[Any], frame: Frame) -> Sequence[Any]:
        if function := self._functions.get(survey.function_key(node)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, node, inputs, defaults, frame)
        name, opset = full_name(node.op_type, node.domain), survey.opset_of(node, frame.opsets)
        schema, defaults = definitions.schema_of(node.op_type, node.domain, opset), {}
        if schema is not None:
            definitions.check_node(schema, node, inputs)
            defaults = definitions.default_attributes(schema)
        converter = find_converter(name)
        if converter is not None:
            given = defaults | {attribute.name: attribute for attribute in node.attribute}
            attrs = {key: self._attribute(attribute, frame) for key, attribute in given.items()}
            operation = Operation(node.op_type, attrs, opset, len(node.output), self.knowledge)
            if schema is None:
                return _as_outputs(converter(operation, *inputs))
            returned = converter(operation, *self.roundings.operands(schema, inputs))
            # A converter may leave some uses of an op to the standard's definition in other ops.
            if returned is not NotImplemented or not definitions.has_body(schema):
                return self.roundings.results(schema, inputs, _as_outputs(returned))
        elif cause := survey.lack_of(node, opset):
            raise UnsupportedError(f"there is no converter for {name}", cause)
        body = definitions.body_of(schema, node, inputs, opset)
        return self._call(body, node, inputs, defaults, frame)

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        defaults: dict[str, onnx.AttributeProto],
        frame: Frame,
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise FileFormatError(f"the function takes {len(function.input)} inputs at most")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = Frame(
            ChainMap(values),
            {**frame.opsets, **definitions.opsets_of(function.opset_import)},
            defaults | {attribute.name: attribute for attribute in node.attribute},
            frame.depth + 1,
        )
        self._nodes(function.node, inner)
        return [inner.values.get(name) for name in function.output]

    def _body(self, graph: onnx.GraphProto, frame: Frame, *inputs: Any) -> list[Any]:
        if len(inputs) != len(graph.input):
            raise FileFormatError(f"a body takes {len(graph.input)} inputs, not {len(inputs)}")
        values = {formal.name: x for formal, x in zip(graph.input, inputs, strict=True)}
        inner = replace(frame, values=frame.values.new_child(values), depth=frame.depth + 1)
        return self.graph(graph, inner)

    def _attribute(self, attribute: onnx.AttributeProto, frame: Frame) -> Any:
        if attribute.type in (_Kinds.SPARSE_TENSOR, _Kinds.SPARSE_TENSORS):
            raise UnsupportedError("there are no sparse tensors", MISSING_TYPE)
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, list):
            return [self._plain(item, frame) for item in value]
        return self._plain(value, frame)

    def _plain(self, value: Any, frame: Frame) -> Any:
        if isinstance(value, onnx.TensorProto):
            return read_array(value, self._path)
        if isinstance(value, onnx.GraphProto):
            return partial(self._body, value, frame)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def plain_name(name: Any) -> str:
    """An ONNX name as a node can have it. Its slashes make name scopes."""
    return str(name).replace(":", "_").strip("/") or "_"


def _folder_of(node: onnx.NodeProto) -> str:
    folder, slash, _ = plain_name(node.name).rpartition("/")
    return folder + slash or current_scope.get().prefix


def _look_up(frame: Frame, name: str) -> Any:
    if name not in frame.values:
        raise FileFormatError(
            f"{name!r} is read before anything computes it: it is missing, or the nodes are out "
            "of order or form a cycle"
        )
    return frame.values[name]


def _define(frame: Frame, name: str, value: Any) -> None:
    if name in frame.values.maps[0]:
        raise FileFormatError(f"{name!r} is defined twice")
    frame.values[name] = value


def _with_attributes(
    node: onnx.NodeProto, outer: Mapping[str, onnx.AttributeProto]
) -> onnx.NodeProto:
    """A function's node, with the caller's attributes in place of its references to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    result = onnx.NodeProto()
    result.CopyFrom(node)
    del result.attribute[:]
    for attribute in node.attribute:
        source = outer.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            result.attribute.append(source)
            result.attribute[-1].name = attribute.name
    return result


def _as_outputs(returned: Any) -> Sequence[Any]:
    outputs = returned if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(x, Tensor | TensorList | None) for x in outputs):
        raise ArgumentTypeError(f"a converter must return tensors, not {returned!r}")
    return outputs
