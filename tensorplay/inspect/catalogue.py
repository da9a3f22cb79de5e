"""Every op with its formulas. They are printed from what its rule builds, so they cannot drift."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.autograd.checkpoint import checkpoint
from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.custom import custom_gradient
from tensorplay.autograd.sweep import raw_terms
from tensorplay.autograd.traced import scratch
from tensorplay.compiler.codegen.library.table import LIBRARY
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentError, TensorPlayError
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import Node
from tensorplay.graph.source import Source
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.inspect.formulas import attribute_text, call_text, formula, shown_attributes
from tensorplay.registry import ops
from tensorplay.registry.apply import apply_op
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.examples import examples_of, generator, parameter_names
from tensorplay.registry.kernels import kernel_devices
from tensorplay.registry.op import BUILT_IN, Kind, NoGradient, Op
from tensorplay.registry.parameters import has_kind, positional
from tensorplay.registry.table import all_ops, effective_gradient, op_of
from tensorplay.registry.views import Scan

STATUSES = ("differentiable", "non-differentiable", "missing")

_LONGEST_EXPANSION = 240


@dataclass(frozen=True)
class Entry:
    """One op. In its formulas `y` is its output, and `g` the gradient that arrives there.

    Where the op has attributes or bodies, they are those of the example in `forward`.
    """

    name: str
    status: str
    signature: str
    forward: str
    # A formula for each input, before any broadcasting is undone; none without a gradient.
    backward: tuple[str, ...]
    # The inputs' names, as the formulas use them.
    inputs: tuple[str, ...]
    # Why the op is non-differentiable.
    reason: str | None
    # What the gradient is where there is no derivative.
    kinks: str | None
    # "generated kernels" on cpu and opencl, or "NumPy on the host".
    devices: str
    provider: str
    source: Source
    # The kinds of device on which it has a kernel from `register_kernel`, which comes first.
    kernels: tuple[str, ...] = ()


def entries(status: str | None = None, provider: str | None = None) -> list[Entry]:
    """The catalogue, or the part of it that has a status or a provider."""
    if not (status is None or (isinstance(status, str) and status in STATUSES)):
        raise ArgumentError(f"status must be one of {', '.join(STATUSES)}, not {status!r}")
    chosen = (
        op
        for op in all_ops()
        if status in (None, status_of(op)) and provider in (None, op.provider)
    )
    return list(map(entry_of, sorted(chosen, key=lambda op: op.name)))


def status_of(op: Op) -> str:
    """One of `STATUSES`."""
    gradient = effective_gradient(op)
    if isinstance(gradient, NoGradient):
        return "non-differentiable"
    return "differentiable" if gradient is not None or op.is_composite else "missing"


def entry_of(op: Op) -> Entry:
    """The op's entry. An op or a rule that fails on its example says so in its formulas."""
    gradient, status = effective_gradient(op), status_of(op)
    inputs, attributes = ["..."], []
    is_on_host = not (op.primitive or op.is_composite or op.name in LIBRARY)
    with scratch(), Graph():
        try:
            node = _example(op)
            names = input_names(op, node)
            inputs, attributes = list(names.values()), _attribute_names(op, node)
            forward, is_on_host = _forward(node, names), _has_host_nodes(node)
            backward = _backward(node, names) if status == "differentiable" else []
        except Exception as error:
            forward = f"{op.name}(...)"
            backward = [unavailable(error)] * len(inputs) if status == "differentiable" else []
    parameters = [*inputs, *["..."] * _is_variadic(op), *["*"] * bool(attributes), *attributes]
    return Entry(
        name=op.name,
        status=status,
        signature=f"{op.name}({', '.join(parameters)})",
        forward=forward,
        backward=tuple(backward),
        inputs=tuple(inputs),
        reason=gradient.reason if isinstance(gradient, NoGradient) else None,
        kinks=op.kinks,
        devices="NumPy on the host" if is_on_host else "generated kernels",
        provider=op.provider,
        source=op.source,
        kernels=tuple(kernel_devices(op)),
    )


def _symbol(shape: Sequence[Any] = (), dtype: Any = "float64") -> Tensor:
    return ops.placeholder(shape=tuple(shape), dtype=np.dtype(dtype))


def _doubled(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    return x, lambda g: 2 * g


# For the built-in ops that mean nothing apart from a session or a body.
_EXAMPLES: dict[str, Callable[[], Tensor]] = {
    "placeholder": _symbol,
    "parameter": lambda: trace(lambda x: [x], [_symbol().spec]).parameters[0],
    "variable": lambda: arrays.Variable(0.0),
    "assign": lambda: arrays.Variable(0.0).assign(_symbol()),
    "add_to_grad": lambda: ops.add_to_grad(arrays.Variable(0.0), _symbol()),
    "zero_grad": lambda: ops.zero_grad(arrays.Variable(0.0)),
    "group": lambda: arrays.group(_symbol(), _symbol()),
    "stream_key": lambda: ops.stream_key(stream=1),
    "loop_capacity": lambda: ops.loop_capacity(loop=1),
    "cond": lambda: arrays.cond(_symbol((), "bool"), ops.sin, ops.exp, _symbol()),
    "scan": lambda: arrays.scan(lambda c, x: (c * x, None), _symbol(), _symbol([None]))[0],
    "while_loop": lambda: arrays.while_loop(lambda c: c < 9, ops.exp, _symbol()),
    "checkpoint": lambda: checkpoint(ops.sin)(_symbol()),
    "custom_gradient": lambda: custom_gradient(_doubled)(_symbol()),
    ops.DEBUG_PRINT: lambda: arrays.debug_print(_symbol()),
    "differentiated_once": lambda: ops.differentiated_once(_symbol(), function="backward"),
}


# Where no function of the op's names its inputs.
_NAMES = {
    "checkpoint": "x",
    "cond": "holds x",
    "scan": "trips init xs",
    "while_loop": "trips holds init",
    "gather": "x i",
    "scatter_add": "x updates i",
    "scatter_set": "x updates i",
}


def _example(op: Op) -> Node:
    if op.provider == BUILT_IN and op.name in _EXAMPLES:
        return _EXAMPLES[op.name]().node
    inputs, attrs = examples_of(op, generator(op))[0]
    values = list(map(np.asarray, inputs))

    def built(shapes: Sequence[Sequence[Any]]) -> Node:
        result = apply_op(
            op, [_symbol(shape, x.dtype) for shape, x in zip(shapes, values, strict=True)], attrs
        )
        return (result[0] if isinstance(result, tuple) else result).node

    # With sizes that have names, a rule's shapes print as `x.shape`, and not as the example's.
    if op.provider == BUILT_IN or op.kind is Kind.ELEMENTWISE or op.expand is not None:
        try:
            return built([[f"n{size}" for size in x.shape] for x in values])
        except TensorPlayError:
            pass
    return built([x.shape for x in values])


def _is_variadic(op: Op) -> bool:
    return op.provider == BUILT_IN and has_kind(op.signature, inspect.Parameter.VAR_POSITIONAL)


def _attribute_names(op: Op, node: Node) -> list[str]:
    """Those that the example shows, and the optional ones with their defaults."""
    optional = op.defaults_for(len(node.inputs))
    required = [key for key in shown_attributes(node) if key not in optional]
    return required + [f"{key}={attribute_text(value)}" for key, value in optional.items()]


def input_names(op: Op, node: Node) -> dict[Tensor, str]:
    """What the op calls each of the node's inputs, sizes aside."""
    sizes = set(split_inputs(node)[1])
    inputs = [x for x in dict.fromkeys(node.inputs) if x not in sizes]
    derivative = getattr(effective_gradient(op), "__wrapped__", None)
    functions = [f for f in (op.expand, op.compute, op.infer) if inspect.isfunction(f)]
    candidates = [
        _NAMES.get(op.name, "").split(),
        parameter_names(derivative)[1:-1] if op.provider == BUILT_IN else [],
        [p.name for p in positional(op.signature) if op.provider == BUILT_IN],
        *([name for name in parameter_names(f) if name not in node.attrs] for f in functions),
        ["x"] if len(inputs) == 1 else list("abcdef"),
        [f"x{position}" for position in range(len(inputs))],
    ]
    usable = (names for names in candidates if {"_", "g", "y"}.isdisjoint(names))
    return dict(zip(inputs, next(n for n in usable if len(n) >= len(inputs)), strict=False))


def _forward(node: Node, names: dict[Tensor, str]) -> str:
    op = op_of(node)
    if node.subgraphs:
        return formula(node.outputs[0], names).removesuffix("[0]")
    call = call_text(node, names)
    if op.expand is None or len(node.outputs) > 1 or node.op == ops.CUSTOM_GRADIENT:
        return call
    expansion = formula(expand_node(node, node.inputs)[0], names)
    return (
        call
        if len(expansion) > _LONGEST_EXPANSION or expansion == call
        else f"{call} = {expansion}"
    )


def _has_host_nodes(node: Node) -> bool:
    op = op_of(node)
    if op.expand is None:
        return not (op.primitive or op.name in LIBRARY)
    inner = ancestors(expand_node(node, node.inputs), cut=set(node.inputs))
    return any(map(_has_host_nodes, with_bodies(inner)))


def rule_terms(
    node: Node, names: dict[Tensor, str]
) -> tuple[dict[Tensor, Tensor], dict[Tensor, str]]:
    """Build the node's rule. Gives the term for each input, and `names` with `y` and `g` added."""
    suffixes = [str(y.position) * (len(node.outputs) > 1) for y in node.outputs]
    grads = [_symbol(y.shape, y.dtype) if is_inexact(y.dtype) else None for y in node.outputs]
    if node.op == ops.SCAN:  # Its history is not the user's, and has no gradient.
        for stack in Scan(node).history:
            grads[stack.output.position] = None
    known = dict(names)
    for y, grad, suffix in zip(node.outputs, grads, suffixes, strict=True):
        known |= {y: f"y{suffix}"} | ({} if grad is None else {grad: f"g{suffix}"})
    terms = raw_terms(node, [None if g is None else Cotangent(g) for g in grads])
    return {x: term for x, term in zip(node.inputs, terms, strict=True) if term is not None}, known


def _backward(node: Node, names: dict[Tensor, str]) -> list[str]:
    try:
        found, known = rule_terms(node, names)
    except Exception as error:
        advice = (
            ""
            if op_of(node).samples or op_of(node).provider == BUILT_IN
            else ", on guessed inputs; see samples="
        )
        return [unavailable(error, advice)] * len(names)
    return [formula(found[x], known) if x in found else "None" for x in names]


def unavailable(error: Exception, advice: str = "") -> str:
    """What stands in place of a formula that could not be built."""
    message = (
        error.args[0] if isinstance(error, TensorPlayError) else f"{type(error).__name__}: {error}"
    )
    return f"(no formula: {message}{advice})"
