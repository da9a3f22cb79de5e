"""One look at a whole model before anything is built, so that one error names all that it lacks."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tensorplay.graph.errors import FileFormatError
from tensorplay.onnx.definitions import Opsets, has_body, opsets_of, schema_of
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import (
    MISSING_OP,
    MISSING_TYPE,
    OTHER_OPSET,
    VARYING_SHAPE,
    UnsupportedError,
)
from tensorplay.onnx.table import (
    BUILT_IN,
    NEWEST_OPSET,
    OLDEST_OPSET,
    full_name,
    plain_domain,
    registered_converter,
)
from tensorplay.onnx.types import DTYPES, type_name

# With functions written out, and counting bodies and functions alike.
MAX_NODES, MAX_NESTING = 1_000_000, 24

Functions: TypeAlias = dict[tuple[str, str], onnx.FunctionProto]

_SHAPED_BY_VALUES = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
_HEADINGS = {
    MISSING_TYPE: "types that no tensor here has",
    VARYING_SHAPE: "ops whose shapes depend on values, where shapes are fixed before a run",
    MISSING_OP: "ops without a converter, which tp.onnx.register_converter adds",
    OTHER_OPSET: f"ops as they are only outside opsets {OLDEST_OPSET} to {NEWEST_OPSET}, to which "
    "onnx.version_converter may bring the model",
}


def functions_of(model: onnx.ModelProto) -> Functions:
    """The model's own functions, by full name and overload."""
    return {(full_name(f.name, f.domain), f.overload): f for f in model.functions}


def function_key(node: onnx.NodeProto) -> tuple[str, str]:
    """The key of the function that a node would call."""
    return full_name(node.op_type, node.domain), node.overload


def require_supported(model: onnx.ModelProto) -> None:
    """Raise an error that lists every op and type that the model needs in vain."""
    survey, opsets = _Survey(functions_of(model)), opsets_of(model.opset_import)
    if opsets.get("", 0) > onnx.defs.onnx_opset_version():
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and onnx {onnx.__version__} knows those up to "
            f"{onnx.defs.onnx_opset_version()}: pip install --upgrade onnx",
            OTHER_OPSET,
        )
    for value in (*model.graph.input, *model.graph.output):
        survey.note_value(value.type)
    if survey.graph(model.graph, opsets, 0) > MAX_NODES:
        raise FileFormatError(
            f"with its functions written out, the model has over {MAX_NODES} nodes"
        )
    causes = [cause for cause in _HEADINGS if survey.lacking[cause]]
    if causes:
        lines = (f"\n  {_HEADINGS[c]}: {', '.join(sorted(survey.lacking[c]))}" for c in causes)
        raise UnsupportedError(f"the model cannot be loaded, as it has{';'.join(lines)}", causes[0])


def lack_of(node: onnx.NodeProto, opset: int) -> str | None:
    """Why the library cannot convert a node, or None if it can."""
    name = full_name(node.op_type, node.domain)
    schema = schema_of(node.op_type, node.domain, opset)
    if name not in BUILT_IN:
        return (
            None if has_body(schema) else VARYING_SHAPE if name in _SHAPED_BY_VALUES else MISSING_OP
        )
    if schema is None:
        return OTHER_OPSET
    oldest = schema_of(node.op_type, "", OLDEST_OPSET) or schema
    return None if oldest.since_version <= schema.since_version <= NEWEST_OPSET else OTHER_OPSET


def opset_of(node: onnx.NodeProto, opsets: Opsets) -> int:
    """The version of the node's domain. That of a domain with no import is the first."""
    return opsets.get(plain_domain(node.domain), 1)


class _Survey:
    """Each walk returns the number of nodes that converting would visit."""

    def __init__(self, functions: Functions) -> None:
        self.lacking: dict[str, set[str]] = {cause: set() for cause in _HEADINGS}
        self._functions = functions
        self._sizes: dict[tuple[str, str], int] = {}

    def graph(self, graph: onnx.GraphProto, opsets: Opsets, depth: int) -> int:
        for tensor in graph.initializer:
            self._note_type(tensor.data_type)
        if graph.sparse_initializer:
            self.lacking[MISSING_TYPE].add("sparse tensor")
        return self._nodes(graph.node, opsets, depth)

    def note_value(self, value: onnx.TypeProto) -> None:
        kind = value.WhichOneof("value")
        if kind not in (None, "tensor_type"):
            self.lacking[MISSING_TYPE].add(str(kind).removesuffix("_type").replace("_", " "))
        elif value.tensor_type.elem_type:
            self._note_type(value.tensor_type.elem_type)

    def _note_type(self, code: int) -> None:
        if code not in DTYPES:
            self.lacking[MISSING_TYPE].add(type_name(code))

    def _nodes(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets, depth: int) -> int:
        require_shallow(depth)
        total = 0
        for node in nodes:
            total += self._node(node, opsets, depth)
            total += sum(self.graph(body, opsets, depth + 1) for body in bodies_of(node))
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    self._note_type(attribute.t.data_type)
                elif (node.op_type, attribute.name) == ("Cast", "to") and attribute.i:
                    self._note_type(attribute.i)
        return total

    def _node(self, node: onnx.NodeProto, opsets: Opsets, depth: int) -> int:
        key, opset = function_key(node), opset_of(node, opsets)
        if key in self._functions:
            if key not in self._sizes:
                function = self._functions[key]
                inner = {**opsets, **opsets_of(function.opset_import)}
                self._sizes[key] = 1 + self._nodes(function.node, inner, depth + 1)
            return self._sizes[key]
        if (cause := lack_of(node, opset)) and not registered_converter(key[0]):
            self.lacking[cause].add(key[0] + f" (opset {opset})" * (cause == OTHER_OPSET))
        return 1


def require_shallow(depth: int) -> None:
    """Raise if bodies and functions nest too deeply, as those that call themselves do."""
    if depth > MAX_NESTING:
        raise FileFormatError(
            f"a function calls itself, or bodies and functions nest more than {MAX_NESTING} deep"
        )


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The graphs among a node's attributes."""
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs
