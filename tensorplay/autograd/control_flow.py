"""The gradients of branches and loops. Each builds its body again, and sweeps that.

A branch's is a branch. A scan's is a scan in the other direction. A while_loop's, once the trips
are counted, is that of a scan of that length.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.sweep import depending_on, sweep
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import symbolic_attrs
from tensorplay.registry.request import Request, current_request
from tensorplay.registry.table import register_gradient


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copies keep a sweep inside a body, and its inputs apart where one depends on another."""
    return [ops.identity(tensor) for tensor in tensors]


def _pull_back(
    seeds: Iterable[tuple[Tensor, Tensor]], xs: Sequence[Tensor], request: Request
) -> list[Tensor | None]:
    cotangents = sweep([(y, Cotangent(seed)) for y, seed in seeds], xs, request.aggregate, set(xs))
    return [None if cotangent is None else cotangent.value for cotangent in cotangents]


def _or_zeros(terms: Sequence[Tensor | None], xs: Sequence[Tensor]) -> list[Tensor]:
    return [ops.filled_like(x, 0) if t is None else t for t, x in zip(terms, xs, strict=True)]


@register_gradient(ops.COND)
def _cond_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    request, (predicate, *captured) = current_request.get(), node.inputs
    used = [i for i, is_used in enumerate(request.used_outputs) if is_used]

    def matters(x: Tensor, body: Subgraph) -> bool:
        return not depending_on([x], body.nodes).isdisjoint(body.results[i] for i in used)

    wanted = [
        i
        for i, x in enumerate(captured)
        if request.wanted_inputs[1 + i] and any(matters(x, body) for body in node.subgraphs)
    ]

    def backward(body: Subgraph) -> list[Tensor]:
        copies = _copies(captured)
        results = call(body, [], dict(zip(captured, copies, strict=True)))
        xs = [copies[i] for i in wanted]
        return _or_zeros(_pull_back([(results[i], grads[i]) for i in used], xs, request), xs)

    found = {}
    if wanted:
        bodies = [trace(partial(backward, body), []) for body in node.subgraphs]
        found = dict(zip(wanted, ops.control_node(ops.COND, [predicate], bodies), strict=True))
    return [None, *map(found.get, range(len(captured)))]


@register_gradient(ops.WHILE_LOOP)
def _while_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    (body,), request, number = node.subgraphs, current_request.get(), node.attrs["loop"]
    trips, capacity = node.outputs[ops.TRIPS], ops.loop_capacity(loop=number)
    message = "the gradient needs room for {} trips of while_loop {}"
    trips = ops.require(trips, trips <= capacity, trips, number, error="capacity", message=message)

    copies = _copies(node.inputs)
    carries, captured = copies[: len(body.parameters)], copies[len(body.parameters) :]
    outer = dict(zip(body.captures, captured, strict=True))
    again = trace(lambda *carry: call(body, carry, outer), [x.spec for x in body.parameters])
    last, _ = loop(again, carries, [], capacity, bound=[trips])

    seeds = [(last[i], grads[i]) for i, is_used in enumerate(request.used_outputs) if is_used]
    xs = [x for x, is_wanted in zip(copies, request.wanted_inputs, strict=True) if is_wanted]
    found = dict(zip(xs, _pull_back(seeds, xs, request), strict=True))
    return list(map(found.get, copies))


@dataclass(frozen=True)
class _Activity:
    """The parts of a loop that lie between the xs and the ys, as positions."""

    # Among the body's inputs, which are its parameters and then its captures.
    carries: list[int]
    sequences: list[int]
    captures: list[int]
    # Among its results.
    outputs: list[int]


@register_gradient(ops.SCAN)
def _scan_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    (body,), attrs, request = node.subgraphs, symbolic_attrs(node), current_request.get()
    count, captures_from = attrs["carries"], len(node.inputs) - len(body.captures)
    # Where each of the body's inputs is among the node's. A bound and sizes lie between them.
    places = [*range(len(body.parameters)), *range(captures_from, len(node.inputs))]
    inputs = [node.inputs[place] for place in places]
    wanted = [request.wanted_inputs[place] for place in places]
    active = _activity(body, count, wanted, request.used_outputs)
    if not (active.carries or active.sequences or active.captures):
        return [None] * len(node.inputs)

    history = node.outputs[len(node.outputs) - count :]
    starts = [grads[i] for i in active.carries]
    starts += [ops.filled_like(inputs[i], 0) for i in active.captures]
    rows = [*history, *inputs[count : len(body.parameters)], *(grads[i] for i in active.outputs)]
    step = _backward_step(body, inputs[len(body.parameters) :], active, request)
    backward = trace(step, [*(start.spec for start in starts), *row_specs(rows)])
    bound = node.inputs[len(body.parameters) :][: attrs["bounded"]]
    last, stacked = loop(backward, starts, rows, attrs["length"][0], not attrs["reverse"], bound)

    positions = [places[i] for i in (*active.carries, *active.captures, *active.sequences)]
    found = dict(zip(positions, [*last, *stacked], strict=True))
    return list(map(found.get, range(len(node.inputs))))


def _backward_step(
    body: Subgraph, captured: Sequence[Tensor], active: _Activity, request: Request
) -> Callable[..., list[Tensor]]:
    """The backward body. It carries the carries' cotangents and the captures' running sums."""

    def step(*arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        incoming = [next(remaining) for _ in active.carries]
        sums = [next(remaining) for _ in active.captures]
        parameters, copies = [next(remaining) for _ in body.parameters], _copies(captured)
        results = call(body, parameters, dict(zip(body.captures, copies, strict=True)))
        ys = [results[i] for i in (*active.carries, *active.outputs)]
        inputs = [*parameters, *copies]
        xs = [inputs[i] for i in (*active.carries, *active.captures, *active.sequences)]
        seeds = zip(ys, [*incoming, *remaining], strict=True)
        terms = _or_zeros(_pull_back(seeds, xs, request), xs)
        for position, total in enumerate(sums, start=len(active.carries)):
            terms[position] = total + terms[position]
        return terms

    return step


def _activity(body: Subgraph, count: int, wanted: list[bool], used: list[bool]) -> _Activity:
    inputs = [*body.parameters, *body.captures]
    # For each input, the results that depend on it. A carry's result is its input a trip later.
    reach = []
    for x in inputs:
        varying = depending_on([x], body.nodes)
        reach.append({i for i, result in enumerate(body.results) if result in varying})

    varying_inputs = {i for i, is_wanted in enumerate(wanted) if is_wanted}
    while more := {r for i in varying_inputs for r in reach[i] if r < count} - varying_inputs:
        varying_inputs |= more
    useful = {i for i, is_used in enumerate(used) if is_used}
    while more := {i for i in range(count) if reach[i] & useful} - useful:
        useful |= more

    reached = {result for i in varying_inputs for result in reach[i]}
    between = [i for i in sorted(varying_inputs) if i >= count and reach[i] & useful]
    return _Activity(
        carries=[i for i in range(count) if i in varying_inputs and i in useful],
        sequences=[i for i in between if i < len(body.parameters)],
        captures=[i for i in between if i >= len(body.parameters)],
        outputs=[i for i in sorted(useful & reached) if i >= count],
    )
