"""Forward mode from a rule whose nodes are not linear in its gradient, though its result should be.

Both functions rest on one identity: for any gradient g, `sum(g * tangent of y)` equals
`sum(rule(g) * tangent of x)`.
"""

from collections.abc import Iterable, Mapping, Sequence

from tensorplay.arrays.control_flow import scan
from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.probes import probe, real_total
from tensorplay.autograd.sweep import pull_back
from tensorplay.graph.dtypes import widened
from tensorplay.graph.node import Node, op_label
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.apply import as_type
from tensorplay.registry.request import Request

Tangents = Sequence[Cotangent | None]

# The check's gradient is larger than those that gave the tangent, which shows up a rule that clips.
_CHECK_SCALE = 4
# The rule's loop has a tolerance of its own, so only a gross difference counts.
_CHECK_TOLERANCE = 0.01


def terms_with_tangents(
    node: Node, grads: Mapping[Tensor, Tensor], tangents: Tangents
) -> list[tuple[Tensor, Cotangent]]:
    """The rule's term for each input that has a tangent, and that tangent."""
    used, wanted = [y in grads for y in node.outputs], [t is not None for t in tangents]
    cotangents = [Cotangent(grads[y]) if y in grads else None for y in node.outputs]
    terms = pull_back(node, cotangents, Request(used, wanted, find_aggregation("add_n")))
    return [(term.value, t) for term, t in zip(terms, tangents, strict=True) if term and t]


def by_elements(node: Node, tangents: Tangents, ys: Iterable[Tensor]) -> dict[Tensor, Cotangent]:
    """The tangents of some outputs, by applying the rule once for each of their elements."""

    def along(y: Tensor, unit: complex) -> Tensor:
        shape = ops.shape_of(y)

        def element(_: None, number: Tensor) -> tuple[None, Tensor]:
            grad = ops.where(ops.iota(shape=shape) == number, as_type(unit, widened(y.dtype)), 0)
            pairs = terms_with_tangents(node, {y: grad}, tangents)
            return None, real_total((term * t.value for term, t in pairs), y)

        _, elements = scan(element, None, ops.iota(shape=(ops.product(shape),)))
        return ops.reshape(elements, shape=shape)

    return {
        y: Cotangent(
            ops.complex(along(y, 1), -along(y, 1j)) if y.dtype.kind == "c" else along(y, 1)
        )
        for y in ys
    }


def checked(node: Node, tangents: Tangents, found: Mapping[Tensor, Cotangent | None]) -> Tangents:
    """The tangent of each output, from those `found`. The run fails unless the rule agrees."""
    present = {y: tangent for y, tangent in found.items() if tangent is not None}
    if not present:
        return [None] * len(node.outputs)
    grads = {y: _CHECK_SCALE * probe(y, len(node.outputs) + y.position) for y in present}
    parts = [grads[y] * tangent.value for y, tangent in present.items()]
    parts += [-term * t.value for term, t in terms_with_tangents(node, grads, tangents)]
    like = next(iter(present))
    size = ops.sqrt(real_total((ops.abs(part) ** 2 for part in parts), like))
    agrees = ~((ops.abs(real_total(parts, like)) > _CHECK_TOLERANCE * size) & (size > 0))
    message = (
        f"forward mode comes from the gradient rule, and that of {op_label(node)!r} is not linear "
        "in its gradient; let its loop run until it converges, or use reverse mode"
    )
    passed = {
        y: Cotangent(ops.require(value, agrees, error="value", message=message), mask)
        for y, (value, mask) in present.items()
    }
    return list(map(passed.get, node.outputs))
