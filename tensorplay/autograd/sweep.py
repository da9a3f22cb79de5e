"""The reverse sweep: visit nodes from the last to the first, and apply each one's rule."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tensorplay.autograd.cotangent import Cotangent, either, input_masks, unbroadcast
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    GradientNotRegisteredError,
    ShapeError,
    TensorPlayError,
    locate,
)
from tensorplay.graph.node import Node, describe
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import may_broadcast_to, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.aggregations import Aggregation, find_aggregation
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import GradientRule, Kind, NoGradient
from tensorplay.registry.request import Request, current_request
from tensorplay.registry.table import effective_gradient, find_op, registered_gradient


def sweep(
    seeds: Iterable[tuple[Tensor, Cotangent]],
    xs: Sequence[Tensor],
    aggregate: Aggregation,
    stops: Collection[Tensor] = (),
) -> list[Cotangent | None]:
    """The cotangent of each x, or None if no seed reaches it. Nothing passes behind a stop."""
    terms: dict[Tensor, list[Cotangent]] = defaultdict(list)
    for y, seed in seeds:
        terms[y].append(seed)
    nodes = ancestors(terms, cut=stops, since=min((x.node.serial for x in xs), default=0))
    varying = depending_on(xs, nodes, stops)
    totals: dict[Tensor, Cotangent] = {}

    def total(tensor: Tensor) -> Cotangent | None:
        if tensor in terms and tensor in varying:
            with _scope_for(tensor.node):
                totals[tensor] = _sum(terms.pop(tensor), tensor, aggregate)
        return totals.get(tensor)

    for node in reversed(nodes):
        wanted = [tensor in varying for tensor in node.inputs]
        if not any(wanted) or isinstance(effective_gradient(node.op), NoGradient):
            continue
        cotangents = [None if output in stops else total(output) for output in node.outputs]
        used = [cotangent is not None for cotangent in cotangents]
        if any(used):
            results = _pull_back(node, cotangents, Request(used, wanted, aggregate))
            for tensor, result in zip(node.inputs, results, strict=True):
                if result is not None:
                    terms[tensor].append(result)
    return [total(x) for x in xs]


def depending_on(
    xs: Iterable[Tensor], nodes: Iterable[Node], stops: Collection[Tensor] = ()
) -> set[Tensor]:
    """The floating tensors among `xs`, and those that `nodes` compute differentiably from them."""
    varying = {x for x in xs if is_inexact(x.dtype)}
    for node in nodes:
        blocked = isinstance(effective_gradient(node.op), NoGradient)
        if not blocked and any(tensor in varying for tensor in node.inputs):
            varying.update(y for y in node.outputs if is_inexact(y.dtype) and y not in stops)
    return varying


def _scope_for(node: Node) -> AbstractContextManager[None]:
    scope = current_scope.get()
    if scope.gradient_of is not None and node.gradient_of is scope.gradient_of:
        # The node is part of an expansion or a body that a rule built, and the rule's scope holds.
        return changed_scope()
    folder, slash, _ = node.name.rpartition("/")
    prefix = f"{scope.prefix}gradients/{folder}{slash}"
    return changed_scope(prefix=prefix, device=node.device, gradient_of=node)


def _sum(terms: list[Cotangent], tensor: Tensor, aggregate: Aggregation) -> Cotangent:
    if len(terms) == 1:
        return terms[0]
    total = aggregate([term.value for term in terms])
    if not isinstance(total, Tensor) or total.dtype != tensor.dtype:
        raise ArgumentTypeError(f"the aggregation must return a {tensor.spec}, not {total!r}")
    if not may_match(total.shape, tensor.shape):
        raise ShapeError(f"the aggregation must return a {tensor.spec}, not {total!r}")
    if total.node.op not in ("add_n", "accumulate_n") or total.node.inputs[0] is not terms[0].value:
        total = ops.shaped_like(total, tensor, "the aggregation's result")
    return Cotangent(total, either([term.mask for term in terms]) if tensor.node.inputs else None)


def _pull_back(
    node: Node, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    rule = effective_gradient(node.op)
    try:
        with _scope_for(node):
            if callable(rule):
                return _through_rule(node, rule, cotangents, request)
            if find_op(node.op).expand is not None:
                return _through_expansion(node, cotangents, request)
        raise GradientNotRegisteredError(
            f"the op {node.op!r} lies between xs and ys and has no gradient; give it one with "
            "tp.registry.register_gradient, say why it has none with "
            "tp.registry.register_non_differentiable, or cut the path with tp.stop_gradient"
        )
    except TensorPlayError as error:
        locate(error, f"the gradient of {describe(node)}", node.source, final=True)
        raise


def _through_expansion(
    node: Node, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    # Copies keep the inputs apart, even where one is passed twice or computed from another.
    inputs = [ops.identity(tensor) for tensor in node.inputs]
    outputs = expand_node(node, inputs)
    seeds = [(y, seed) for y, seed in zip(outputs, cotangents, strict=True) if seed is not None]
    xs = [x for x, wanted in zip(inputs, request.wanted_inputs, strict=True) if wanted]
    results = dict(zip(xs, sweep(seeds, xs, find_aggregation("add_n"), set(inputs)), strict=True))
    return [results.get(x) for x in inputs]


def _through_rule(
    node: Node, rule: GradientRule, cotangents: list[Cotangent | None], request: Request
) -> list[Cotangent | None]:
    grads = [
        cotangent.value if cotangent else ops.filled_like(y, 0) if is_inexact(y.dtype) else None
        for y, cotangent in zip(node.outputs, cotangents, strict=True)
    ]
    token = current_request.set(request)
    try:
        terms = _listed(rule(node, *grads), node)
    finally:
        current_request.reset(token)
    is_trusted = find_op(node.op).primitive and rule is registered_gradient(node.op)
    masks = input_masks(node, cotangents)
    return [
        _fitted(term, mask, node, x, is_trusted) if wanted and term is not None else None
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


def _fitted(term: Any, mask: Tensor | None, node: Node, x: Tensor, is_trusted: bool) -> Cotangent:
    """A rule's term, masked, and in the shape and type of its input `x`."""
    value = as_tensor(term)
    if not is_inexact(value.dtype):
        raise ArgumentTypeError(f"the rule returned {value.dtype} for an input of type {x.dtype}")
    if not may_broadcast_to(x.shape, value.shape):
        raise ShapeError(f"the rule returned shape {value.shape} for an input of shape {x.shape}")
    kind = find_op(node.op).kind
    only_moves = is_trusted and (node.op == "where" or kind in (Kind.MOVEMENT, Kind.INDEXING))
    if mask is not None and not only_moves:
        value = ops.where(mask, value, 0)
    result = Cotangent(as_type(value, x.dtype), mask if x.node.inputs else None)
    # Alone among scalars, x cannot have been broadcast, whatever its unknown sizes turn out to be.
    is_alone = sum(other.ndim > 0 for other in node.inputs) <= 1
    if is_trusted and is_alone and value.shape == x.shape:
        return result
    return unbroadcast(result, x)
