"""Forward mode from a gradient rule.

A rule is linear in its gradient, and its transpose is the op's derivative. So a reverse sweep over
the rule's own nodes, seeded with the inputs' tangents, gives the outputs' tangents. It also carries
masks, so both modes leave out the same unselected elements.

A rule may also solve for its result in a `while_loop`, and so be linear only in the limit. If each
trip is linear, the trips that it makes for an arbitrary gradient are transposed. Any other such
rule is applied to each unit vector in turn.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

from tensorplay.autograd.cotangent import uniform_gradient
from tensorplay.autograd.infinities import without_pinning
from tensorplay.autograd.iterative_rules import Tangents, by_elements, checked, terms_with_tangents
from tensorplay.autograd.paths import has_exact_rule, is_blocked, operands
from tensorplay.autograd.probes import probe
from tensorplay.autograd.sweep import sweep
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ForwardModeError, GradientNotRegisteredError, StateError, locate
from tensorplay.graph.nesting import flatten, unflatten
from tensorplay.graph.node import Node, describe, op_label
from tensorplay.graph.subgraphs import call_in_place, trace_nested
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.needs import Needs, value_inputs
from tensorplay.registry.table import without_overrides

# Whether a rule that iterates on its gradient has a forward mode. Only a run can check that one.
accepts_iteration = ContextVar("accepts_iteration", default=True)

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
    # Any value would do for a linear rule. Some of the library's look at which entries are 0, and
    # a loop in a user's may end early for a special vector.
    is_exact = has_exact_rule(node)
    grads = {
        y: ops.identity(uniform_gradient(y, 1) if is_exact else probe(y, y.position))
        for y, is_used in zip(node.outputs, used, strict=True)
        if is_used
    }
    weights, seeds = list(grads.values()), terms_with_tangents(node, grads, tangents)
    terms = [term for term, _ in seeds]
    iterates = not is_exact and accepts_iteration.get() and _holds_a_loop(terms, weights)
    try:
        with without_overrides(), without_pinning():
            results = sweep(seeds, weights, find_aggregation("add_n"))
    except (GradientNotRegisteredError, StateError) as error:
        if not iterates:
            raise _refusal(node, "cannot be differentiated in") from error
        return checked(node, tangents, by_elements(node, tangents, grads))
    found = dict(zip(grads, results, strict=True))
    if is_exact or _is_linear(terms, results, weights, counts_trips=True):
        return [found.get(y) for y in node.outputs]
    if not iterates:
        raise _refusal(node, "is not linear in")
    if not _is_linear(terms, results, weights, counts_trips=False):
        return checked(node, tangents, by_elements(node, tangents, grads))
    return checked(node, tangents, found)


def _holds_a_loop(terms: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether the gradient enters a `while_loop` on its way to the terms."""
    varying = set(weights)
    for node in _between(weights, terms, _inputs):
        if not varying.isdisjoint(node.inputs):
            if any(inner.op == ops.WHILE_LOOP for inner in with_bodies([node])):
                return True
            varying.update(node.outputs)
    return False


def _is_linear(
    terms: Sequence[Tensor], results: Tangents, weights: Sequence[Tensor], counts_trips: bool
) -> bool:
    """Without `counts_trips`, the gradient may decide when a loop ends, as an iterative solve's
    does, and a custom gradient within the rule is taken at its word."""
    needs = Needs(counts_trips)

    def sources(x: Tensor) -> Iterable[Tensor]:
        return operands(x.node) if x.node.op == ops.CUSTOM_GRADIENT else needs(x)

    read = _between(weights, flatten(results)[0], needs)
    if not {x.node for x in weights}.isdisjoint(read):
        return False
    return _vanishes(terms, weights, _between(weights, terms, _inputs if counts_trips else sources))


def _inputs(x: Tensor) -> Sequence[Tensor]:
    """How the value of a node with an exact rule was found does not matter."""
    return operands(x.node) if has_exact_rule(x.node) else x.node.inputs


def _between(
    weights: Sequence[Tensor], ys: Iterable[Tensor], sources: Callable[[Tensor], Iterable[Tensor]]
) -> list[Node]:
    """The nodes of the rule that lead to `ys`, oldest first, but for those inside their bodies."""
    oldest, graph = weights[0].node.serial, weights[0].graph
    found = post_order(ys, lambda x: sources(x) if x.node.serial > oldest else ())
    nodes = {x.node for x in found if x.graph is graph and x.node.serial >= oldest}
    return sorted(nodes, key=lambda node: node.serial)


def _vanishes(terms: Sequence[Tensor], weights: Sequence[Tensor], nodes: Iterable[Node]) -> bool:
    """Whether the terms are 0 where the weights are, and no step hides from the sweep."""
    varying, zero = set(weights), set(weights)
    for node in nodes:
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
