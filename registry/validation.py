"""Checking a node that came from outside, and not from a builder.

Builders normalise axes and promote types before the type rule sees them, and the compiler relies on
that. So beside the type rule, everything that a builder would have guaranteed is checked here.
"""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.node import PARAMETER, VARIABLE, Node
from tensorplay.graph.shapes import TensorSpec, is_known, may_broadcast_to, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP, infer_outputs
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.op import BUILT_IN, Op
from tensorplay.registry.ops.calls import gradient_specs
from tensorplay.registry.parameters import has_kind, is_count, positional
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Scan, WhileLoop, loop_view, row_specs

_INDEX = TensorSpec((), INT64)
_PREDICATE = TensorSpec((), BOOL)
_BODY_COUNTS = {ops.COND: 2, ops.SCAN: 1, ops.WHILE_LOOP: 1, ops.CHECKPOINT: 1}


def validate_node(node: Node) -> None:
    """Raise unless a builder could have made the node."""
    op = op_of(node)
    _need(len(node.subgraphs) == _BODY_COUNTS.get(op.name, 0), "it has the wrong number of bodies")
    if op.provider == BUILT_IN:
        _check_attributes(op, node.attrs)
    operands, sizes = split_inputs(node)
    count = sum(not isinstance(size, int) for key in op.size_attrs for size in node.attrs[key])
    are_sizes = all(x.ndim == 0 and x.dtype.kind in "iu" for x in sizes)
    _need(are_sizes and len(sizes) == count, "each unknown size needs a scalar integer input")
    _need(op.name == GROUP or all(x.node.op != GROUP for x in node.inputs), "an input has no value")
    if op.provider == BUILT_IN:
        _check_count(op, len(operands))
    if op.name != PARAMETER:
        _check_outputs(op, node, operands)
    if op.provider == BUILT_IN:
        _check_operands(op, node, operands)
        _CHECKS.get(op.name, lambda *_: None)(node, operands)


def validate_backward(node: Node, backward: ops.Backward) -> None:
    """Raise unless `backward` fits a custom_gradient node."""
    grads = gradient_specs(node.outputs)
    body, positions, (first, end, _) = *backward, node.attrs["ends"]
    taken, given = ([x.spec for x in each] for each in (body.parameters, node.inputs))
    _need(_match(taken, given + grads), "its gradient takes other arguments")
    are_arguments = all(is_count(i) and first <= i < end for i in positions)
    _need(are_arguments and len(positions) == len(body.results), "its gradient has other results")


def _need(condition: object, problem: str) -> None:
    if not condition:
        raise ArgumentError(problem)


def _alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return _match([x.spec for x in first], [x.spec for x in second])


def _match(first: Sequence[TensorSpec], second: Sequence[TensorSpec]) -> bool:
    return len(first) == len(second) and all(
        a.dtype == b.dtype and may_match(a.shape, b.shape)
        for a, b in zip(first, second, strict=True)
    )


def _check_attributes(op: Op, attrs: Mapping[str, Any]) -> None:
    if attrs.keys() != op.attributes.keys():
        raise ArgumentError(f"its attributes must be {sorted(op.attributes)}, not {sorted(attrs)}")
    for key, attribute in op.attributes.items():
        if not attribute.accepts(attrs[key]):
            raise ArgumentError(
                f"its attribute {key!r} cannot be {attrs[key]!r}; "
                f"it must be {attribute.description}"
            )


def _check_count(op: Op, count: int) -> None:
    named = len(positional(op.signature))
    is_variadic = has_kind(op.signature, Parameter.VAR_POSITIONAL)
    _need(count >= named if is_variadic else count == named, f"it cannot have {count} inputs")


def _check_outputs(op: Op, node: Node, operands: Sequence[Tensor]) -> None:
    attrs = dict(node.attrs)
    if node.subgraphs:
        attrs["results"] = [result.spec for body in node.subgraphs for result in body.results]
    inferred = infer_outputs(op, [x.spec for x in operands], attrs)
    specs, stated = (
        inferred if isinstance(inferred, tuple) else (inferred,),
        [y.spec for y in node.outputs],
    )
    if not _match(stated, specs):
        texts = [", ".join(map(str, each)) for each in (stated, specs)]
        raise ArgumentError("its outputs are {}, but the type rule gives {}".format(*texts))


def _check_operands(op: Op, node: Node, operands: Sequence[Tensor]) -> None:
    types = [x.dtype for x in operands]
    _need(not types or list(op.promote(types)) == types, "its inputs' types are not promoted")
    if "axis" in node.attrs:
        axis = node.attrs["axis"]
        axes = axis if isinstance(axis, tuple) else (axis,)
        _need(all(each < operands[0].ndim for each in axes), f"it has no axis {axis}")


def _check_require(node: Node, operands: Sequence[Tensor]) -> None:
    _, holds, *details = operands
    are_details = all(x.dtype == INT64 and may_broadcast_to(x.shape, holds.shape) for x in details)
    _need(
        holds.dtype == BOOL and are_details and len(details) <= ops.MAX_DETAILS,
        "its check is malformed",
    )
    _need(node.attrs["error"] in ops.ERRORS, "it raises an unknown error")
    _need(node.attrs["error"] != "capacity" or len(details) == 2, "its check is malformed")


def _check_variable(node: Node, operands: Sequence[Tensor]) -> None:
    _need(not node.graph.parent, "a variable cannot be inside a body")
    _need(is_known(node.outputs[0].shape), "a variable's shape must be known")


def _check_state(node: Node, operands: Sequence[Tensor]) -> None:
    variable, *values = operands
    _need(
        variable.node.op == VARIABLE and not node.graph.parent,
        "it needs a variable, outside any body",
    )
    _need(
        _alike(values, [variable] * (node.op != ops.ZERO_GRAD)),
        "its value does not fit the variable",
    )


def _check_branches(node: Node, operands: Sequence[Tensor]) -> None:
    wanted = [_PREDICATE] if node.op == ops.COND else []
    _need([x.spec for x in operands] == wanted, "its condition is not one boolean")
    for body in node.subgraphs:
        _need(not body.parameters and _alike(body.results, node.outputs), "a body does not fit it")


def _check_loop(node: Node, operands: Sequence[Tensor]) -> None:
    loop = loop_view(node)
    _need(loop.has_whole_layout(), "its inputs, carries and body do not fit each other")
    carries, initial = loop.carries, [carry.initial for carry in loop.carries]
    if isinstance(loop, WhileLoop):
        controls = [loop.counter.initial.spec, loop.condition.initial.spec]
        _need(
            controls == [_INDEX, _PREDICATE],
            "its carries do not start with a count and a condition",
        )
    elif isinstance(loop, Scan):
        _need(loop.bound is None or loop.bound.spec == _INDEX, "its bound is not one integer")
        _need(
            all(s.row is carry.parameter for s, carry in zip(loop.history, carries, strict=True)),
            "its body does not give the carries that it began with",
        )
    rows = row_specs([sequence.source for sequence in loop.sequences])
    _need(
        _alike([carry.parameter for carry in carries], initial)
        and _match([sequence.parameter.spec for sequence in loop.sequences], rows),
        "its body takes other arguments",
    )
    _need(_alike([carry.next for carry in carries], initial), "its body changes a carry's type")


def _check_custom(node: Node, operands: Sequence[Tensor]) -> None:
    ends = [*node.attrs["ends"], len(operands)]
    _need(len(ends) == 4 and ends == sorted(ends), "its inputs are not split into four")


_CHECKS: dict[str, Callable[[Node, Sequence[Tensor]], None]] = {
    ops.REQUIRE: _check_require,
    ops.CUSTOM_GRADIENT: _check_custom,
    **dict.fromkeys([ops.ASSIGN, ops.ADD_TO_GRAD, ops.ZERO_GRAD], _check_state),
    **dict.fromkeys([ops.COND, ops.CHECKPOINT], _check_branches),
    **dict.fromkeys([ops.SCAN, ops.WHILE_LOOP], _check_loop),
    VARIABLE: _check_variable,
    PARAMETER: lambda node, _: _need(
        node.graph.parent and len(node.outputs) == 1, "it is outside a body"
    ),
}
