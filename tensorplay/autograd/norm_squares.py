"""The derivatives that the chain rule misses in an even power of a Euclidean norm.

A norm has a kink at 0, where all its derivatives are taken to be 0. Its square is smooth there, and
by the chain rule would have none either. The *hidden square* of a norm makes up for that: it is the
sum of squares at the kink, and 0 elsewhere. Its value is always 0, but not its derivatives, which a
sweep adds to those of the power. The forward graph stays as it was written, so the norm can still
be fed, and differentiated by.
"""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.autograd.paths import is_blocked
from tensorplay.autograd.value_numbering import ValueNumbering
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.node import Node
from tensorplay.graph.scope import current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, apply_op, as_type
from tensorplay.registry.attributes import split_inputs, symbolic_attrs
from tensorplay.registry.table import has_built_in_rule, op_of

_SCALINGS = ("multiply", "divide", "negative")
# Each element of their result is 0 or an element of an input, so they commute with squaring.
_MOVES = (
    *("identity", "cast", "ensure_shape", "reshape", "broadcast_to", "permute_dims"),
    *("flip", "slice", "pad", "concat", "gather", "where", ops.DEBUG_PRINT),
)
_KINKED = frozenset({"abs", "hypot", "where"})
# Of a longer product of norms only these are looked at, which keeps the search linear.
_MOST_FACTORS = 8

# Gives the copy of a tensor that a correction is built on.
Read = Callable[[Tensor], Tensor]


class Correction(NamedTuple):
    """A tensor of zeros whose derivatives a power lacks."""

    value: Tensor
    # The tensors that it is computed from, and the copy of each that it reads.
    copies: dict[Tensor, Tensor]


class NormSquares:
    """The even powers of norms among some nodes, whose `varying` tensors carry derivatives."""

    def __init__(
        self, nodes: Sequence[Node], varying: Container[Tensor], stops: Container[Tensor] = ()
    ) -> None:
        self._varying, self._stops, self._numbering = varying, stops, ValueNumbering()
        # For each multiple of a norm, those of its factors that are norms, moved about or not.
        self._norms: dict[Tensor, tuple[Tensor, ...]] = {}
        self._powers: set[Node] = set()
        for node in nodes:
            if node.op in _KINKED or (self._norms and any(x in self._norms for x in node.inputs)):
                self._classify(node)

    def __contains__(self, node: Node) -> bool:
        return node in self._powers

    def correction(self, node: Node) -> Correction:
        """What to add to one of the powers."""
        copies: dict[Tensor, Tensor] = {}

        def read(x: Tensor) -> Tensor:
            if x not in copies:
                copies[x] = ops.identity(x)
            return copies[x]

        if node.op == "multiply" and not self._numbering.are_alike(*node.inputs):
            pair = self._shared_norm(*node.inputs)
            gains = [self._gain(*each, read) for each in zip(node.inputs, pair, strict=True)]
            value = _amplified(self._hidden_square(pair[0], read), gains[0] * gains[1])
        else:
            value, halves = self._hidden_square(node.inputs[0], read), _half_exponents(node)
            if (halves != 1).any():
                power = value ** np.maximum(halves, 1).astype(value.dtype)
                value = ops.where(halves > 0, power, 0)
        # Elsewhere it has no derivatives either, and a factor that is NaN would give it some.
        return Correction(ops.where(node.outputs[0] == 0, value, 0), copies)

    def _classify(self, node: Node) -> None:
        y = node.outputs[0]
        if y not in self._varying or y in self._stops or is_blocked(node):
            return
        if not has_built_in_rule(node.op):
            return
        operands = node.inputs[:1] if node.op == "divide" else node.inputs
        factors = tuple(norm for x in operands for norm in self._norms.get(x, ()))
        if self._is_even_power(node):
            self._powers.add(node)
        elif node.op in _SCALINGS and factors:
            self._norms[y] = factors[:_MOST_FACTORS]
        elif any(x in self._varying for x in _kink_sources(node)) or (
            node.op in _MOVES and factors
        ):
            self._norms[y] = (y,)

    def _is_even_power(self, node: Node) -> bool:
        if node.op != "multiply":
            is_power = node.op in ("pow", "square") and node.inputs[0] in self._norms
            return is_power and bool(_half_exponents(node).any())
        # A product that an earlier sweep built has that sweep's correction beside it already.
        maker = node.gradient_of
        is_own = maker is None or maker is current_scope.get().gradient_of or bool(maker.subgraphs)
        return is_own and bool(self._shared_norm(*node.inputs))

    def _shared_norm(self, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        """A factor of `a` and one of `b` that are the same norm, or nothing."""
        pairs = ((p, q) for p in self._norms.get(a, ()) for q in self._norms.get(b, ()))
        return next((pair for pair in pairs if self._numbering.are_alike(*pair)), ())

    def _gain(self, product: Tensor, norm: Tensor, read: Read) -> Tensor:
        """`product / norm`, from the other factors."""
        gain = as_type(1, norm.dtype)
        while product is not norm:
            node, (first, *others) = product.node, product.node.inputs
            if not any(each is norm for each in self._norms.get(first, ())):
                first, others = others[0], [first]
            gain, product = apply_op(op_of(node), [gain, *map(read, others)], {}), first
        return gain

    def _hidden_square(self, tensor: Tensor, read: Read) -> Tensor:
        def norms_in(t: Tensor) -> list[Tensor]:
            inputs = t.node.inputs[:1] if t.node.op == "divide" else t.node.inputs
            return [] if _kink_sources(t.node) else [x for x in inputs if x in self._norms]

        hidden: dict[Tensor, Tensor] = {}
        for t in post_order([tensor], norms_in):
            known = {x: hidden[x] for x in norms_in(t)}
            build = _of_scaling if t.node.op in _SCALINGS else _of_move if known else _of_norm
            hidden[t] = build(t.node, known, read)
        return hidden[tensor]


def _half_exponents(node: Node) -> Array:
    """Half of each exponent of a power that is constant, even and positive, and 0 for any other."""
    exponents = _values(node.inputs[1]) if node.op == "pow" else np.array(2)
    if exponents is None:
        return np.array(0)
    halves = np.where(np.isfinite(exponents) & (exponents.imag == 0), exponents.real / 2, 0)
    return np.where((halves > 0) & (halves % 1 == 0), halves, 0)


def _values(x: Tensor) -> Array | None:
    """The values of a constant, cast or not. None for any other tensor."""
    while x.node.op == "cast" and is_inexact(x.dtype):
        x = x.node.inputs[0]
    return x.node.attrs["value"] if x.node.op == CONSTANT else None


def _is_zeros(x: Tensor) -> bool:
    return (values := _values(x)) is not None and not values.any()


def _kink_sources(node: Node) -> Sequence[Tensor]:
    """What a norm is the norm, or the root, of. Nothing if the node is no norm."""
    if node.op != "where":
        return node.inputs if node.op in _KINKED else ()
    # `where(total == 0, 0, sqrt(total))`, as the norms and `std` write it.
    test, at_kink, root = node.inputs[0].node, node.inputs[1], node.inputs[2].node
    if (test.op, root.op) != ("equal", "sqrt") or test.inputs[0] is not root.inputs[0]:
        return ()
    is_norm = _is_zeros(test.inputs[1]) and _is_zeros(at_kink) and not is_blocked(root)
    return root.inputs if is_norm else ()


def _of_norm(node: Node, known: dict[Tensor, Tensor], read: Read) -> Tensor:
    first, *others = map(read, _kink_sources(node))
    if others:
        return ops.where((first == 0) & (others[0] == 0), first * first + others[0] * others[0], 0)
    square = first if node.op == "where" else first * ops.conjugate(first)
    return ops.where(first == 0, as_type(square, node.outputs[0].dtype), 0)


def _of_scaling(node: Node, known: dict[Tensor, Tensor], read: Read) -> Tensor:
    if node.op == "negative":
        return known[node.inputs[0]]
    a, b = node.inputs
    if node.op == "divide":
        return _amplified(known[a], 1 / read(b) / read(b))
    # (a² + hidden a²)(b² + hidden b²), less a²b².
    terms = [_amplified(known[x], read(y) * read(y)) for x, y in ((a, b), (b, a)) if x in known]
    return terms[0] if len(terms) == 1 else terms[0] + terms[1] + known[a] * known[b]


def _amplified(hidden: Tensor, gain: Tensor) -> Tensor:
    """Their product, but 0 if the gain overflows, which would make NaN of the first derivative."""
    return hidden * ops.where(ops.isinf(gain), 0, gain)


def _of_move(node: Node, known: dict[Tensor, Tensor], read: Read) -> Tensor:
    if node.op == ops.DEBUG_PRINT:
        return known[node.inputs[0]]
    inputs = [
        known[x] if x in known else ops.filled_like(x, 0) if is_inexact(x.dtype) else x
        for x in split_inputs(node)[0]
    ]
    moved: Tensor = apply_op(op_of(node), inputs, symbolic_attrs(node))
    return moved
