"""The reverse sweep: visit nodes from the last to the first, and apply each one's rule."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tensorplay.autograd.cotangent import (
    Cotangent,
    either,
    input_masks,
    unbroadcast,
    uniform_gradient,
    values_of,
)
from tensorplay.autograd.infinities import pinned, saturated_nodes, saturation, with_finite_slopes
from tensorplay.autograd.norm_squares import NormSquares
from tensorplay.autograd.patches import in_loop, patched_sum
from tensorplay.autograd.paths import depending_on, is_blocked
from tensorplay.autograd.product_masks import Masked, through_product
from tensorplay.autograd.repeated_values import has_vectors, undefined_at_ties
from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    GradientNotRegisteredError,
    ShapeError,
    TensorPlayError,
    locate,
)
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node, describe
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import TensorSpec, may_be_equal, may_broadcast_to, may_match
from tensorplay.graph.subgraphs import call, captures_of
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.aggregations import BUILT_IN, Aggregation, find_aggregation
from tensorplay.registry.apply import as_tensor, as_type, as_widened
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import GradientRule, Kind
from tensorplay.registry.ops.indexing import SMALLEST_TABLE, nominal_size
from tensorplay.registry.request import Request, current_request
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of

# How many of a checkpoint's incoming gradients its recomputation waits for. The wait only saves
# memory, and it takes an edge from each awaited gradient to each input of the body.
_MOST_AWAITED = 8


def sweep(
    seeds: Iterable[tuple[Tensor, Cotangent]],
    xs: Sequence[Tensor],
    aggregate: Aggregation,
    stops: Collection[Tensor] = (),
) -> list[Cotangent | None]:
    """The cotangent of each x, or None if no seed reaches it. Gradients do not pass `stops`."""
    terms: dict[Tensor, list[Cotangent]] = defaultdict(list)
    for y, seed in seeds:
        terms[y].append(seed)
    nodes = ancestors(terms, cut=stops, since=min((x.node.serial for x in xs), default=0))
    varying = depending_on(xs, nodes, stops)
    saturated, squares = saturated_nodes(terms, nodes), NormSquares(nodes, varying, stops)
    totals: dict[Tensor, Cotangent] = {}

    def total(tensor: Tensor) -> Cotangent | None:
        if tensor in terms and tensor in varying:
            with scope_for(tensor.node):
                totals[tensor] = _sum(terms.pop(tensor), tensor, aggregate)
        return totals.get(tensor)

    for node in reversed(nodes):
        wanted = [tensor in varying for tensor in node.inputs]
        if not any(wanted) or is_blocked(node):
            continue
        cotangents = [None if output in stops else total(output) for output in node.outputs]
        used = [cotangent is not None for cotangent in cotangents]
        if not any(used):
            continue
        if has_vectors(node):
            with scope_for(node):
                cotangents = undefined_at_ties(node, cotangents, nodes, _plain_sweep)
        sums = {x: _sum(terms.pop(x), x, aggregate) for x in _continued(node, terms, aggregate)}
        request = Request(used, wanted, aggregate, {x: each.value for x, each in sums.items()})
        with saturation(node in saturated):
            results = pull_back(node, cotangents, request)
        found = list(zip(node.inputs, results, strict=True))
        if sums:  # An input's last place is that of the capture.
            last = dict(found)
            found += [(x, each) for x, each in sums.items() if last[x] is None]
        if node in squares:
            found += _through_correction(node, squares, totals[node.outputs[0]], varying)
        for tensor, result in found:
            if result is not None:
                terms[tensor].append(result)
    return [total(x) for x in xs]


def can_continue(node: Node, aggregate: Aggregation) -> list[Tensor]:
    """The large captures of a branch or a loop, whose terms it can add to a sum that it is given.

    Inside a loop, that saves filling and adding a whole array for a term that touches little.
    """
    is_control = op_of(node).kind is Kind.STRUCTURED and has_built_in_rule(node.op)
    if not (is_control and in_loop.get() and aggregate in BUILT_IN.values()):
        return []
    return [x for x in captures_of(node.subgraphs) if nominal_size(x.shape) >= SMALLEST_TABLE]


def _continued(node: Node, terms: Collection[Tensor], aggregate: Aggregation) -> list[Tensor]:
    return [x for x in can_continue(node, aggregate) if x in terms] if node.subgraphs else []


def _plain_sweep(
    seeds: Iterable[tuple[Tensor, Cotangent]], xs: Sequence[Tensor], stops: Collection[Tensor]
) -> list[Cotangent | None]:
    return sweep(seeds, xs, find_aggregation("add_n"), stops)


def _through_correction(
    node: Node, squares: NormSquares, cotangent: Cotangent, varying: Collection[Tensor]
) -> Iterable[tuple[Tensor, Cotangent | None]]:
    with scope_for(node):
        value, copies = squares.correction(node)
        xs = {x: copy for x, copy in copies.items() if x in varying}
        found = _plain_sweep([(value, cotangent)], list(xs.values()), set(copies.values()))
    return zip(xs, found, strict=True)


def copies_of(tensors: Sequence[Tensor]) -> list[Tensor]:
    """An identity of each, so that inputs that repeat or depend on each other stay independent."""
    return [ops.identity(tensor) for tensor in tensors]


def scope_for(node: Node, purpose: str = "gradients") -> AbstractContextManager[None]:
    """The scope of the nodes that make up a derivative of `node`."""
    scope = current_scope.get()
    if scope.gradient_of is not None and node.gradient_of is scope.gradient_of:
        # The node is part of an expansion or a body that a rule built, and the rule's scope holds.
        return changed_scope()
    folder, slash, _ = node.name.rpartition("/")
    own = folder + slash
    if f"{purpose}/" in scope.prefix:  # Or else names would double with each sweep in a sweep.
        own = own.removeprefix(scope.prefix)
    prefix = f"{scope.prefix}{purpose}/{own}"
    return changed_scope(prefix=prefix, device=node.device, gradient_of=node, model=None)


def _sum(terms: list[Cotangent], tensor: Tensor, aggregate: Aggregation) -> Cotangent:
    if len(terms) == 1:
        return terms[0]
    with changed_scope(aggregates=True):
        values = [term.value for term in terms]
        is_patched = in_loop.get() and aggregate in BUILT_IN.values()
        total = patched_sum(values, aggregate) if is_patched else aggregate(values)
    spec = TensorSpec(tensor.shape, widened(tensor.dtype))
    if not isinstance(total, Tensor) or total.dtype != spec.dtype:
        raise ArgumentTypeError(f"the aggregation must return a {spec}, not {total!r}")
    if not may_match(total.shape, tensor.shape):
        raise ShapeError(f"the aggregation must return a {spec}, not {total!r}")
    if total.node.op not in ("add_n", "accumulate_n") or total.node.inputs[0] is not terms[0].value:
        total = ops.shaped_like(total, tensor, "the aggregation's result")
    return Cotangent(total, either([term.mask for term in terms]) if tensor.node.inputs else None)


def pull_back(
    node: Node, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    """The term for each of the node's wanted inputs, from the cotangents of its outputs."""
    rule = effective_gradient(op_of(node))
    try:
        with scope_for(node):
            cotangents = after_prints(node, cotangents)
            if callable(rule):
                return _through_rule(node, rule, cotangents, request)
            if op_of(node).is_composite:
                return _through_expansion(node, cotangents, request)
        raise GradientNotRegisteredError(
            f"the op {node.op!r} lies between xs and ys and has no gradient; give it one with "
            "tp.registry.register_gradient, say why it has none with "
            "tp.registry.register_non_differentiable, or cut the path with tp.stop_gradient"
        )
    except TensorPlayError as error:
        locate(error, f"the gradient of {describe(node)}", node.source, final=True)
        raise


def after_prints(node: Node, terms: Sequence[Cotangent | None]) -> list[Cotangent | None]:
    """The cotangents or tangents of a node's outputs, which wait for those if its bodies print.

    A derivative builds the bodies again without their prints, and might not need the node at all.
    """
    if not (node.subgraphs and ops.prints(node)):
        return list(terms)
    pairs = zip(terms, node.outputs, strict=True)
    return [t and t._replace(value=ops.barrier(t.value, ops.stop_gradient(y))) for t, y in pairs]


def raw_terms(node: Node, cotangents: list[Cotangent | None]) -> list[Tensor | None]:
    """The term for each floating input as the node's rule writes it: not masked, summed or cast."""
    wanted, rule = [is_inexact(x.dtype) for x in node.inputs], effective_gradient(op_of(node))
    request = Request([c is not None for c in cotangents], wanted, find_aggregation("add_n"))
    if not callable(rule):
        return values_of(pull_back(node, cotangents, request))
    with setting(current_request, request):
        terms = _listed(rule(node, *values_of(cotangents)), node)
    return [
        as_tensor(t) if is_wanted and t is not None else None
        for t, is_wanted in zip(terms, wanted, strict=True)
    ]


def _through_expansion(
    node: Node, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    if node.op == ops.CHECKPOINT:
        inputs, outputs = _recomputed(node, [c.value for c in cotangents if c is not None])
        # The body is the user's own, so its nodes are treated as if they stood in the graph.
        aggregate, scope = request.aggregate, changed_scope(gradient_of=None)
    else:
        inputs = copies_of(node.inputs)
        outputs = expand_node(node, inputs)
        aggregate, scope = find_aggregation("add_n"), changed_scope()
    seeds = [(y, seed) for y, seed in zip(outputs, cotangents, strict=True) if seed is not None]
    xs = [x for x, wanted in zip(inputs, request.wanted_inputs, strict=True) if wanted]
    with scope:
        results = dict(zip(xs, sweep(seeds, xs, aggregate, set(inputs)), strict=True))
    return [results.get(x) for x in inputs]


def _recomputed(node: Node, grads: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and outputs of a checkpoint's body, built again to run once `grads` exist."""
    newest = sorted(grads, key=lambda grad: grad.node.serial)[-_MOST_AWAITED:]
    after = [ops.stop_gradient(grad) for grad in newest]

    def rebuild(inner: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        outputs = ops.recomputed(inner, inputs)
        # A draw depends on no input, and would be merged with the first one, and so stored.
        return [ops.barrier(*outputs, *after)] if inner.op == ops.STREAM_KEY else outputs

    # An integer may be a size, which cannot wait for anything.
    inputs = [ops.barrier(x, *after) if is_inexact(x.dtype) else x for x in node.inputs]
    return inputs, call(node.subgraphs[0], [], dict(zip(node.inputs, inputs, strict=True)), rebuild)


def _through_rule(
    node: Node, rule: GradientRule, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    grads = [
        cotangent.value if cotangent else uniform_gradient(y, 0) if is_inexact(y.dtype) else None
        for y, cotangent in zip(node.outputs, cotangents, strict=True)
    ]
    stand_in, masks = through_product(node, cotangents) or Masked(
        node, input_masks(node, cotangents)
    )
    if has_built_in_rule(node.op):
        stand_in = with_finite_slopes(stand_in, request.wanted_inputs)
    with setting(current_request, request):
        terms = _listed(rule(stand_in, *grads), node)
    if has_built_in_rule(node.op):
        terms = pinned(node, grads, terms, request.wanted_inputs)
    is_trusted = op_of(node).primitive and has_built_in_rule(node.op)
    # Alone among scalars, x cannot have been broadcast, whatever its unknown sizes turn out to be.
    is_alone = sum(x.ndim > 0 for x in node.inputs) <= 1
    return [
        _fitted(term, mask, node, x, is_trusted, is_alone) if wanted and term is not None else None
        for x, term, mask, wanted in zip(
            node.inputs, terms, masks, request.wanted_inputs, strict=True
        )
    ]


def _listed(returned: Any, node: Node) -> list[Any]:
    terms = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(terms) == len(split_inputs(node)[0]):  # Sizes have no gradient to speak of.
        terms += [None] * len(split_inputs(node)[1])
    if len(terms) != len(node.inputs):
        raise ArgumentError(
            f"the rule returned {len(terms)} gradients for {len(node.inputs)} inputs; "
            "return a list with a tensor or None for each input"
        )
    return terms


def checked_term(term: Any, x: Tensor, others: Sequence[Tensor]) -> Tensor:
    """What a rule returned for `x`: like x, or x broadcast and promoted among `others`."""
    value = as_widened(term)
    if value.dtype.kind not in {"f", *(y.dtype.kind for y in others if is_inexact(y.dtype))}:
        raise ArgumentTypeError(f"the rule returned {value.dtype} for an input of type {x.dtype}")
    if not (may_broadcast_to(x.shape, value.shape) and _is_stretched_by(value, x, others)):
        raise ShapeError(f"the rule returned shape {value.shape} for an input of shape {x.shape}")
    return value


def _is_stretched_by(value: Tensor, x: Tensor, others: Sequence[Tensor]) -> bool:
    """Whether each size by which `value` exceeds `x` can have come from one of the others."""
    pairs = itertools.zip_longest(value.shape[::-1], x.shape[::-1], fillvalue=1)
    sizes = {1, *(size for y in others for size in y.shape)}
    return all(own != 1 or any(may_be_equal(size, s) for s in sizes) for size, own in pairs)


def _fitted(
    term: Any, mask: Tensor | None, node: Node, x: Tensor, is_trusted: bool, is_alone: bool
) -> Cotangent:
    """A rule's term, masked, and in the shape and type of its input `x`."""
    value = (
        as_tensor(term)
        if has_built_in_rule(node.op)
        else checked_term(term, x, [*node.inputs, *node.outputs])
    )
    kind = op_of(node).kind
    only_moves = is_trusted and (node.op == "where" or kind in (Kind.MOVEMENT, Kind.INDEXING))
    if mask is not None and not only_moves:
        value = ops.where(mask, value, 0)
    result = Cotangent(as_type(value, widened(x.dtype)), mask if x.node.inputs else None)
    if is_trusted and (is_alone or kind is Kind.INDEXING) and value.shape == x.shape:
        return result
    return unbroadcast(result, x)
