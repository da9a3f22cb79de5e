"""Forward mode from a gradient rule.

A rule is linear in its gradient, and its transpose is the op's derivative. So a reverse sweep over
the rule's own nodes, seeded with the inputs' tangents, gives the outputs' tangents. It also carries
masks, so both modes leave out the same unselected elements.
"""

from collections.abc import Iterable, Sequence

from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.infinities import without_pinning
from tensorplay.autograd.paths import is_blocked
from tensorplay.autograd.sweep import pull_back, sweep
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ForwardModeError, GradientNotRegisteredError, StateError, locate
from tensorplay.graph.nesting import flatten, unflatten
from tensorplay.graph.node import Node, describe, op_label
from tensorplay.graph.subgraphs import call_in_place, trace_nested
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.needs import Needs, value_inputs
from tensorplay.registry.request import Request
from tensorplay.registry.table import has_built_in_rule, without_overrides

Tangents = Sequence[Cotangent | None]

# Their result is 0 only if every floating input is.
_ADDITIVE = frozenset(
    {"add", "subtract", "add_n", "accumulate", "accumulate_n", "complex", "concat", "where"}
    | {"scatter_add", "scatter_set"}
)


def transposed(node: Node, tangents: Tangents, used: Sequence[bool]) -> Tangents:
    """The tangents of the node's used outputs. The rule is traced in a scratch body."""
    body, structure = trace_nested(lambda: _transposed(node, tangents, used), [])
    results: Tangents = unflatten(structure, call_in_place(body))
    return results


def _transposed(node: Node, tangents: Tangents, used: Sequence[bool]) -> Tangents:
    # Any value would do for a linear rule. Some of the library's look at which entries are 0.
    pairs = zip(node.outputs, used, strict=True)
    grads = {y: ops.identity(ops.filled_like(y, 1)) for y, is_used in pairs if is_used}
    add_n, weights = find_aggregation("add_n"), list(grads.values())
    request = Request(list(used), [tangent is not None for tangent in tangents], add_n)
    terms = pull_back(
        node, [Cotangent(grads[y]) if y in grads else None for y in node.outputs], request
    )
    seeds = [(term.value, t) for term, t in zip(terms, tangents, strict=True) if term and t]
    try:
        with without_overrides(), without_pinning():
            results = sweep(seeds, weights, add_n)
    except (GradientNotRegisteredError, StateError) as error:
        raise _refusal(node, "cannot be differentiated in") from error
    is_trusted = has_built_in_rule(node.op) and node.op != ops.CUSTOM_GRADIENT
    if not is_trusted and (
        _reads(flatten(results)[0], weights) or not _vanishes([y for y, _ in seeds], weights)
    ):
        raise _refusal(node, "is not linear in")
    found = dict(zip(grads, results, strict=True))
    return [found.get(y) for y in node.outputs]


def _reads(results: Iterable[Tensor], weights: Sequence[Tensor]) -> bool:
    needs, oldest = Needs(), weights[0].node.serial
    read = post_order(results, lambda x: needs(x) if x.node.serial > oldest else ())
    return not set(weights).isdisjoint(read)


def _vanishes(terms: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether the terms are 0 where the weights are, and no step hides from the sweep."""
    varying, zero = set(weights), set(weights)
    for node in ancestors(terms, since=weights[-1].node.serial + 1):
        inputs = node.inputs if node.subgraphs else value_inputs(node)
        outputs = [y for y in node.outputs if is_inexact(y.dtype)]
        if not varying.isdisjoint(inputs):
            if is_blocked(node) or not outputs:
                return False
            varying.update(outputs)
        are_zero = [x in zero or _is_zeros(x) for x in inputs if is_inexact(x.dtype)]
        if all(are_zero) if node.op in _ADDITIVE else any(are_zero):
            zero.update(outputs)
    return all(term in zero or _is_zeros(term) for term in terms)


def _is_zeros(x: Tensor) -> bool:
    return x.node.op == CONSTANT and not x.node.attrs["value"].any()


def _refusal(node: Node, problem: str) -> Exception:
    error = ForwardModeError(
        f"forward mode comes from the gradient rule, and that of {op_label(node)!r} {problem} "
        "its gradient; write it as the gradient times a slope, or use reverse mode"
    )
    return locate(error, f"the tangent of {describe(node)}", node.source, final=True)
