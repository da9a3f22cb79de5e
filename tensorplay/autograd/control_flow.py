"""The gradients of branches and loops. Each builds its body again, and sweeps that.

A branch's is a branch. A scan's is a scan in the other direction. A while_loop's, once the trips
are counted, is that of a scan of that length.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.autograd.cotangent import Cotangent, or_zeros, values_of
from tensorplay.autograd.paths import Activity, activity, depending_on, input_places
from tensorplay.autograd.sweep import copies_of, sweep
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import symbolic_attrs
from tensorplay.registry.request import Request, current_request
from tensorplay.registry.table import LIBRARY, set_gradient


def _pull_back(
    seeds: Iterable[tuple[Tensor, Tensor]], xs: Sequence[Tensor], request: Request
) -> list[Tensor | None]:
    # Each new node belongs to a node of the body, which says more than the loop would.
    with changed_scope(gradient_of=None, prefix=""):
        cotangents = [(y, Cotangent(seed)) for y, seed in seeds]
        return values_of(sweep(cotangents, xs, request.aggregate, set(xs)))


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
        copies = copies_of(captured)
        results = call(body, [], dict(zip(captured, copies, strict=True)))
        xs = [copies[i] for i in wanted]
        return or_zeros(_pull_back([(results[i], grads[i]) for i in used], xs, request), xs)

    found = {}
    if wanted:
        bodies = [trace(partial(backward, body), []) for body in node.subgraphs]
        found = dict(zip(wanted, ops.control_node(ops.COND, [predicate], bodies), strict=True))
    return [None, *map(found.get, range(len(captured)))]


def _while_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    (body,), request, number = node.subgraphs, current_request.get(), node.attrs["loop"]
    trips, capacity = node.outputs[ops.TRIPS], ops.loop_capacity(loop=number)
    message = "the gradient needs room for {} trips of while_loop {}"
    trips = ops.require(trips, trips <= capacity, trips, number, error="capacity", message=message)

    copies = copies_of(node.inputs)
    carries, captured = copies[: len(body.parameters)], copies[len(body.parameters) :]
    outer = dict(zip(body.captures, captured, strict=True))
    again = trace(lambda *carry: call(body, carry, outer), [x.spec for x in body.parameters])
    last, _ = loop(again, carries, [], capacity, bound=[trips])

    seeds = [(last[i], grads[i]) for i, is_used in enumerate(request.used_outputs) if is_used]
    xs = [x for x, is_wanted in zip(copies, request.wanted_inputs, strict=True) if is_wanted]
    found = dict(zip(xs, _pull_back(seeds, xs, request), strict=True))
    return list(map(found.get, copies))


def _scan_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    (body,), attrs, request = node.subgraphs, symbolic_attrs(node), current_request.get()
    count, places = attrs["carries"], input_places(node)
    inputs = [node.inputs[place] for place in places]
    wanted = [request.wanted_inputs[place] for place in places]
    active = activity(body, count, wanted, request.used_outputs)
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
    body: Subgraph, captured: Sequence[Tensor], active: Activity, request: Request
) -> Callable[..., list[Tensor]]:
    """The backward body. It carries the carries' cotangents and the captures' running sums."""

    def step(*arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        incoming = [next(remaining) for _ in active.carries]
        sums = [next(remaining) for _ in active.captures]
        parameters, copies = [next(remaining) for _ in body.parameters], copies_of(captured)
        results = call(body, parameters, dict(zip(body.captures, copies, strict=True)))
        ys = [results[i] for i in (*active.carries, *active.outputs)]
        inputs = [*parameters, *copies]
        xs = [inputs[i] for i in (*active.carries, *active.captures, *active.sequences)]
        seeds = zip(ys, [*incoming, *remaining], strict=True)
        terms = or_zeros(_pull_back(seeds, xs, request), xs)
        for position, total in enumerate(sums, start=len(active.carries)):
            terms[position] = total + terms[position]
        return terms

    return step


set_gradient(ops.COND, _cond_gradient, LIBRARY)
set_gradient(ops.WHILE_LOOP, _while_gradient, LIBRARY)
set_gradient(ops.SCAN, _scan_gradient, LIBRARY)
