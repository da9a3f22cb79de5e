"""Nodes as the expression that would build them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.attributes import DIMENSION_SIZE, split_inputs, symbolic_attrs
from tensorplay.registry.table import op_of

# Python's precedence, from the loosest.
_COMPARISON, _OR, _XOR, _AND, _SHIFT, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(10)

_INFIX = {
    "add": (" + ", _SUM),
    "add_n": (" + ", _SUM),
    "accumulate": (" + ", _SUM),
    "accumulate_n": (" + ", _SUM),
    "subtract": (" - ", _SUM),
    "multiply": (" * ", _PRODUCT),
    "divide": (" / ", _PRODUCT),
    "floor_divide": (" // ", _PRODUCT),
    "remainder": (" % ", _PRODUCT),
    "matmul": (" @ ", _PRODUCT),
    "pow": ("**", _POWER),
    "equal": (" == ", _COMPARISON),
    "not_equal": (" != ", _COMPARISON),
    "less": (" < ", _COMPARISON),
    "less_equal": (" <= ", _COMPARISON),
    "greater": (" > ", _COMPARISON),
    "greater_equal": (" >= ", _COMPARISON),
    "bitwise_and": (" & ", _AND),
    "bitwise_or": (" | ", _OR),
    "bitwise_xor": (" ^ ", _XOR),
    "bitwise_left_shift": (" << ", _SHIFT),
    "bitwise_right_shift": (" >> ", _SHIFT),
}
_PREFIX = {"negative": "-", "bitwise_invert": "~"}
# They change no number, and so have no place in mathematics.
_SILENT = frozenset({"identity", "ensure_shape", ops.REQUIRE, ops.BARRIER})
_CONSTANTS = {
    math.pi: "pi",
    math.log(2): "log(2)",
    math.log(10): "log(10)",
    2 / math.sqrt(math.pi): "(2 / sqrt(pi))",
    math.sqrt(2 / math.pi): "sqrt(2 / pi)",
    math.sqrt(2 * math.pi): "sqrt(2 * pi)",
    math.sqrt(0.5): "sqrt(0.5)",
}
# What is used twice gets a name if it is longer than this, and anything does at five times this.
_LONGEST_REPEATED = 24
# A function's body is written out up to this length, past which it could double with each node.
_LONGEST_IN_A_BODY = 600


class _Text(NamedTuple):
    text: str
    level: int = _ATOM

    def within(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def formula(result: Tensor, names: Mapping[Tensor, str]) -> str:
    """`result` in terms of the named tensors. Long parts follow, as `, where t1 = ...`."""
    text, parts = formula_in_parts(result, names)
    return text + f", where {'; '.join(parts)}" * bool(parts)


def formula_in_parts(result: Tensor, names: Mapping[Tensor, str]) -> tuple[str, list[str]]:
    """The expression of `formula`, and the definition of each long part."""
    printer = _Printer(names, is_brief=True)
    while result not in names and result.node.op in _SILENT:
        result = result.node.inputs[0]
    (text,) = printer.expressions([result])
    text += "".join(f", NaN if {condition}" for condition in dict.fromkeys(printer.undefined))
    return text, printer.parts


def call_text(node: Node, names: Mapping[Tensor, str]) -> str:
    """One node as it stands, with a name for each of its inputs."""
    return _Printer(names, is_brief=False).node(node).text


def shown_attributes(node: Node) -> dict[str, Any]:
    """The node's attributes, without defaults and without the machinery of a custom gradient."""
    defaults = op_of(node).defaults
    attrs = {
        key: value
        for key, value in symbolic_attrs(node).items()
        if not (key in defaults and defaults[key].matches(value))
    }
    return {"function": attrs["function"]} if node.op == ops.CUSTOM_GRADIENT else attrs


def attribute_text(value: Any) -> str:
    """An attribute in short."""
    if isinstance(value, np.ndarray):
        if value.size > 4:
            return f"<{value.dtype}{value.shape}>"
        if value.ndim:
            return str(value.tolist())
        # By way of its shortest spelling, a float32's 0.01 stays 0.01.
        kind = {"f": float, "c": complex}.get(value.dtype.kind)
        return number_text(kind(str(value)) if kind else value.item())
    if isinstance(value, tuple):
        return f"({', '.join(map(attribute_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.dtype):
        return str(value)
    return "<function>" if callable(value) else repr(value)


def number_text(number: Any) -> str:
    """A number as one would write it."""
    if isinstance(number, complex) and not number.real:
        return f"{number.imag:.12g}j"
    if not isinstance(number, float):
        return str(number)
    if abs(number) in _CONSTANTS:
        return "-" * (number < 0) + _CONSTANTS[abs(number)]
    return f"{number:.12g}"


class _Printer:
    def __init__(self, names: Mapping[Tensor, str], is_brief: bool) -> None:
        self.parts: list[str] = []
        self._texts = {tensor: _Text(name) for tensor, name in names.items()}
        # The conditions under which the result is NaN, whatever the formula gives.
        self.undefined: list[str] = []
        self._named, self._is_brief = names, is_brief
        self._parameters = 0

    def expressions(self, results: Sequence[Tensor], may_name: bool = True) -> list[str]:
        nodes = ancestors(results, cut=self._texts)
        uses = Counter(
            x for node in nodes for x in split_inputs(node)[0] if node.op != DIMENSION_SIZE
        )
        for node in nodes:
            found = self.node(node)
            limit = _LONGEST_REPEATED * (1 if sum(uses[y] for y in node.outputs) > 1 else 5)
            is_read = any(uses[y] for y in node.outputs)
            if is_read and len(found.text) > (limit if may_name else _LONGEST_IN_A_BODY):
                self.parts.append(f"t{len(self.parts) + 1} = {found.text}")
                found = _Text(f"t{len(self.parts)}")
            for y in node.outputs:
                several = _Text(f"{found.within(_ATOM)}[{y.position}]")
                self._texts.setdefault(y, several if len(node.outputs) > 1 else found)
        return [self._texts[result].text for result in results]

    def node(self, node: Node) -> _Text:
        operands = [self._texts[x] for x in split_inputs(node)[0]]
        if node.op == CONSTANT:
            text = attribute_text(node.attrs["value"])
            return _Text(text, _UNARY if text.startswith("-") else _ATOM)
        if self._is_brief and (simple := self._simplified(node, operands)):
            return simple
        if node.op in _INFIX:
            return _infix(*_INFIX[node.op], operands)
        if node.op in _PREFIX:
            return _Text(_PREFIX[node.op] + operands[0].within(_POWER), _UNARY)
        if node.op == DIMENSION_SIZE:
            return _Text(f"{self._shape(node.inputs[0])}[{node.attrs['axis']}]")
        arguments = [operand.text for operand in operands]
        arguments += map(self._body, node.subgraphs)
        arguments += [
            f"{key}={self._attribute(value)}" for key, value in shown_attributes(node).items()
        ]
        return _Text(f"{node.op}({', '.join(arguments)})")

    def _simplified(self, node: Node, operands: list[_Text]) -> _Text | None:
        """The node as a mathematician would write it, where that differs from the call."""
        y = node.outputs[0]
        if node.op == "iota" and all(size == 1 for size in y.shape[1:]) and y.ndim:
            count = self._attribute(symbolic_attrs(node)["shape"][0])
            return _Text(f"arange({count})" + f"[:{', None' * (y.ndim - 1)}]" * (y.ndim > 1))
        if not operands:
            return None
        x, first = node.inputs[0], operands[0].within(_ATOM)
        if node.op in _SILENT or (node.op == "cast" and np.can_cast(x.dtype, y.dtype, "same_kind")):
            return operands[0]
        if node.op == "broadcast_to" and x.node.op == CONSTANT and first == "0":
            return _Text(f"zeros({self._attribute(symbolic_attrs(node)['shape'])})")
        if node.op == "multiply" and _is_nan_or_one(guard := node.inputs[1].node):
            self.undefined.append(self._texts[guard.inputs[0]].text)
            return operands[0]
        if node.op == "permute_dims" and node.attrs["axes"] == (
            *range(y.ndim - 2),
            y.ndim - 1,
            y.ndim - 2,
        ):
            return _Text(first.removesuffix(".mT") if first.endswith(".mT") else f"{first}.mT")
        if (
            node.op == "reshape"
            and y.ndim > x.ndim
            and x.shape == tuple(n for n in y.shape if n != 1)
        ):
            return _Text(f"{first}[{', '.join('None' if n == 1 else ':' for n in y.shape)}]")
        if node.op == "gather":
            return _Text(f"{first}[{', '.join(index.text for index in operands[1:])}]")
        if node.op == DIMENSION_SIZE and (size := x.shape[node.attrs["axis"]]) is not None:
            model = next((z for z in (x, *self._named) if z in self._named and size in z.shape), x)
            axis = node.attrs["axis"] if model is x else model.shape.index(size)
            return _Text(f"{self._shape(model)}[{axis}]")
        return None

    def _shape(self, x: Tensor) -> str:
        return f"{self._texts[x].within(_ATOM)}.shape"

    def _attribute(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._texts[value].text
        if not isinstance(value, tuple):
            return attribute_text(value)
        items = list(map(self._attribute, value))
        for x in self._named if self._is_brief and items else ():
            if items == [f"{self._shape(x)}[{axis}]" for axis in range(x.ndim)]:
                return self._shape(x)
        return f"({', '.join(items)}{',' * (len(items) == 1)})"

    def _body(self, body: Subgraph) -> str:
        if not self._is_brief:
            return f"<{len(body.nodes)} nodes>"
        names = [f"p{self._parameters + i + 1}" for i in range(len(body.parameters))]
        self._parameters += len(names)
        self._texts.update(zip(body.parameters, map(_Text, names), strict=True))
        results = self.expressions(body.results, may_name=not names)
        returned = results[0] if len(results) == 1 else f"({', '.join(results)})"
        return f"lambda{' ' * bool(names)}{', '.join(names)}: {returned}"


def _is_nan_or_one(node: Node) -> bool:
    """Whether the node is the factor by which `ops.undefined_where` spoils a value."""
    numbers = [call_text(x.node, {}) for x in node.inputs[1:] if x.node.op == CONSTANT]
    return node.op == "where" and numbers == ["nan", "1"]


def _infix(symbol: str, level: int, operands: Sequence[_Text]) -> _Text:
    if len(operands) == 1:
        return operands[0]
    left = level + (level in (_POWER, _COMPARISON))
    texts = [operands[0].within(left), *(operand.within(level + 1) for operand in operands[1:])]
    return _Text(symbol.join(texts), level)
