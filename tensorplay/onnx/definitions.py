"""What the standard says of an op: its signature, its defaults, and perhaps a body in other ops."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tensorplay.graph.errors import FileFormatError
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import MISSING_OP, UnsupportedError
from tensorplay.onnx.table import plain_domain
from tensorplay.onnx.types import CODES, type_name

Schema = Any
Opsets = Mapping[str, int]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    return {plain_domain(entry.domain): entry.version for entry in imports}


@lru_cache(maxsize=4096)
def schema_of(op_type: str, domain: str, opset: int) -> Schema | None:
    """The op's definition in an opset, if the `onnx` package has one."""
    try:
        return onnx.defs.get_schema(op_type, opset, plain_domain(domain))
    except (onnx.defs.SchemaError, TypeError, UnicodeError):
        return None


def has_body(schema: Schema | None) -> bool:
    """Whether the standard defines the op by other ops."""
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def default_attributes(schema: Schema) -> dict[str, onnx.AttributeProto]:
    """The attributes that a node has unless it says otherwise."""
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


def body_of(
    schema: Schema, node: onnx.NodeProto, inputs: Sequence[Any], opset: int
) -> onnx.FunctionProto:
    """The standard's definition of this node, which may depend on its attributes and types."""
    is_fixed = not schema.has_context_dependent_function
    versions = (
        schema.function_opset_versions
        if is_fixed
        else schema.context_dependent_function_opset_versions
    )
    version = max((each for each in versions if each <= opset), default=min(versions))
    if is_fixed:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(x).SerializeToString() for x in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise UnsupportedError("the standard gives no definition of this use of it", MISSING_OP)
    if not body.opset_import:
        body.opset_import.add(domain=schema.domain, version=version)
    return body


def check_node(schema: Schema, node: onnx.NodeProto, inputs: Sequence[Any]) -> None:
    """Raise unless the node has the attributes, inputs and outputs that its op allows."""
    _check_attributes(schema.attributes, node.attribute)
    counts = {
        "inputs": (schema.min_input, len(inputs), schema.max_input),
        "outputs": (schema.min_output, len(node.output), schema.max_output),
    }
    for what, (fewest, count, most) in counts.items():
        if not fewest <= count <= most:
            raise FileFormatError(f"the op cannot have {count} {what}")
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    formals, bound = schema.inputs, dict[str, str]()
    for position, x in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if x is None:
            if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                raise FileFormatError(f"the input {formal.name!r} cannot be left out")
            continue
        choices = allowed.get(formal.type_str, [formal.type_str])
        if isinstance(x, Tensor):
            given = f"tensor({type_name(CODES[x.dtype])})"
        else:
            given = next((choice for choice in choices if choice.startswith("seq")), "sequence")
        expected = bound.setdefault(formal.type_str, given) if formal.is_homogeneous else given
        if given not in choices or given != expected:
            reason = f" beside a {expected}" * (given != expected)
            raise FileFormatError(f"the input {formal.name!r} cannot be a {given}{reason}")


def _check_attributes(formals: Mapping[str, Any], given: Iterable[onnx.AttributeProto]) -> None:
    kinds = {attribute.name: attribute.type for attribute in given}
    for name, kind in kinds.items():
        if name not in formals or kind != formals[name].type.value:
            raise FileFormatError(f"the op has no attribute {name!r}, or none of that type")
    for name, formal in formals.items():
        if formal.required and name not in kinds:
            raise FileFormatError(f"the attribute {name!r} is missing")


def _type_of(x: Any) -> onnx.TypeProto:
    if isinstance(x, Tensor):
        return onnx.helper.make_tensor_type_proto(CODES[x.dtype], x.shape)
    return onnx.TypeProto()
