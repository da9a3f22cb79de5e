"""Derivatives at an infinite bound, as of `erf((bound - mean) / scale)` in the scale.

The chain rule multiplies the slope of erf, 0, by that of the quotient, which is infinite. But an
infinite operand pins the quotient: it is the same infinity at every scale nearby, so its slope is
0. An infinity that comes from finite operands, as `log(0)` does, pins nothing, and 0 * inf stays
NaN there.

The check costs time, and matters only if something later makes the value finite again. So only
nodes that feed such a saturating op get it.
"""

import functools
import operator
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.op import BUILT_IN, Kind
from tensorplay.registry.table import op_of

_BOUNDED = frozenset({"atan", "atan2", "cos", "erf", "erfc", "sigmoid", "sin", "softmax", "tanh"})
# They can be finite where any operand is infinite.
_SATURATING = (_BOUNDED - {"cos", "sin"}) | {
    *("exp", "expm1", "log_ndtr", "softplus", "logaddexp", "logsumexp", "log_softmax"),
    *("cross_entropy", "clip", "maximum", "minimum", "max", "min", "reciprocal"),
    ops.CUSTOM_GRADIENT,
    "tensorplay.unless_infinite",
}
# An infinity that passes these is NaN, or has a gradient that is.
_MIXING = (Kind.CONTRACTION, Kind.MATRIX)
# For the commonest ops, a rule is given 0 for an infinite operand, or for the result that it makes.
_STEEP_WITH_OPERANDS = frozenset({"multiply", "square"})
_STEEP_WITH_RESULT = frozenset({"divide", "exp"})
# For the others, the term is replaced: for each input, the inputs whose infinity spoils its slope.
_STEEP_WITH: dict[str, tuple[tuple[int, ...], ...]] = {
    "hypot": ((0,), (1,)),
    "xlogy": ((1,), (0,)),
    "pow": ((0, 1), (0, 1)),
    "atan2": ((0, 1), (0, 1)),
    **dict.fromkeys(("expm1", "sinh", "cosh", "gammaln", "log_ndtr"), ((0,),)),
}

# Whether the node being differentiated feeds a saturating op. If so, its body or expansion does.
_is_saturated: ContextVar[bool] = ContextVar("is_saturated", default=False)
_pins: ContextVar[bool] = ContextVar("pins", default=True)


def saturated_nodes(ys: Iterable[Tensor], nodes: Sequence[Node]) -> set[Node]:
    """Those of `nodes` whose infinite results may become finite on the way to the ys."""
    if not _pins.get():
        return set()
    tensors, found = set(ys) if _is_saturated.get() else set(), set()
    for node in reversed(nodes):
        absorbed = _absorbed_inputs(node)
        tensors.update(absorbed)
        # What one trip of a loop gives, the next may absorb.
        if not tensors.isdisjoint(node.outputs) or (node.subgraphs and absorbed):
            found.add(node)
            if op_of(node).kind not in _MIXING:
                tensors.update(x for x in node.inputs if is_inexact(x.dtype))
    return found


def saturation(is_saturated: bool) -> AbstractContextManager[None]:
    """Say, while a node is differentiated, whether it is among `saturated_nodes`."""
    return setting(_is_saturated, is_saturated)


def without_pinning() -> AbstractContextManager[None]:
    """For a sweep over a rule's own nodes, where an infinite factor is a slope and not a bound."""
    return setting(_pins, False)


def with_finite_slopes(node: Node, wanted: Sequence[bool]) -> Node:
    """What to give a built-in rule, so that its slope is 0 where an operand pins the result."""
    if not _is_saturated.get():
        return node
    if node.op in _STEEP_WITH_OPERANDS or _is_whole_power(node):
        # A product's slope in each factor is the other one.
        is_read = wanted[::-1] if node.op == "multiply" else wanted
        pairs = zip(node.inputs, is_read, strict=True)
        inputs = (
            ops.unless_infinite(x, x) if read and _may_be_infinite(x) else x for x, read in pairs
        )
        return replace(node, inputs=tuple(inputs))
    if node.op in _STEEP_WITH_RESULT and wanted[-1] and _may_be_infinite(node.inputs[0]):
        return replace(node, outputs=(ops.unless_infinite(node.inputs[0], node.outputs[0]),))
    return node


def _constant_exponents(node: Node) -> Array | None:
    """The exponents of a power, if they are finite and real constants."""
    if node.op != "pow" or node.inputs[1].node.op != CONSTANT:
        return None
    values: Array = node.inputs[1].node.attrs["value"]
    return values.real if np.all(np.isfinite(values) & (values.imag == 0)) else None


def _is_whole_power(node: Node) -> bool:
    values = _constant_exponents(node)
    return values is not None and bool(np.all((values >= 2) & (values % 1 == 0)))


def _is_steep_power(node: Node, wanted: Sequence[bool]) -> bool:
    """Whether a power's terms can be spoiled even after `with_finite_slopes`."""
    values = _constant_exponents(node)
    return values is None or wanted[1] or not (_is_whole_power(node) or np.all(values <= 1))


def pinned(
    node: Node,
    grads: Sequence[Tensor | None],
    terms: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The terms of a built-in rule, with slope 0 where an infinite operand pins the result."""
    if node.op not in _STEEP_WITH or not (_is_saturated.get() or _absorbs_own_operands(node)):
        return list(terms)
    if node.op == "pow" and not _is_steep_power(node, wanted):
        return list(terms)
    return [_pinned(node, grads[0], term, i) if wanted[i] else None for i, term in enumerate(terms)]


def _pinned(node: Node, grad: Tensor | None, term: Tensor | None, position: int) -> Tensor | None:
    causes = [node.inputs[i] for i in _STEEP_WITH[node.op][position]]
    tests = [ops.isinf(x) for x in causes if _may_be_infinite(x)]
    if grad is None or not tests:
        return term
    is_pinned, y = functools.reduce(operator.or_, tests), node.outputs[0]
    if node.op == "pow" and _absorbs_own_operands(node):
        # Not `1 ** inf` or `inf ** 0`, which lie between 0 and infinity.
        is_pinned &= (y != 1) if _is_saturated.get() else (y == 0)
    # A product, so that an infinite gradient still gives NaN.
    return ops.where(is_pinned, grad * 0, term)


def _absorbed_inputs(node: Node) -> Collection[Tensor]:
    """The inputs that can be infinite where the result is finite."""
    if node.op == "divide":
        return node.inputs[1:]
    if node.subgraphs and node.op != ops.CUSTOM_GRADIENT:
        bodies = (inner for body in node.subgraphs for inner in body.nodes)
        absorbs = any(_may_be_infinite(x) for inner in bodies for x in _absorbed_inputs(inner))
    else:
        is_unknown = op_of(node).provider != BUILT_IN
        absorbs = node.op in _SATURATING or is_unknown or _absorbs_own_operands(node)
    return node.inputs if absorbs else ()


def _absorbs_own_operands(node: Node) -> bool:
    """Whether the node's own rule can meet 0 * inf where its result is finite."""
    if node.op != "pow":
        return node.op == "atan2"
    exponent = node.inputs[1].node
    if exponent.op != CONSTANT:
        return True
    values = exponent.attrs["value"]
    return not np.all(np.isfinite(values) & (values.real >= 0))


def _may_be_infinite(x: Tensor) -> bool:
    node = x.node
    if node.op == CONSTANT:
        return bool(np.isinf(node.attrs["value"]).any())
    is_whole = node.op == "cast" and not is_inexact(node.inputs[0].dtype)
    return is_inexact(x.dtype) and not is_whole and node.op not in _BOUNDED
