"""The gradients of branches and loops. Each builds its body again, and sweeps that.

The gradient of a cond is a cond, and that of a scan is a scan in the other direction. A while_loop
first counts its iterations, and is then differentiated as a scan of that many.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from functools import partial

from tensorplay.autograd.cotangent import Cotangent, or_zeros, values_of
from tensorplay.autograd.deferred_products import DeferredProducts
from tensorplay.autograd.patches import in_loop, patched_sum
from tensorplay.autograd.paths import Activity, activity, leading_to
from tensorplay.autograd.residuals import branches_with_residuals, scan_with_residuals
from tensorplay.autograd.sweep import can_continue, copies_of, sweep
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.request import Request, current_request
from tensorplay.registry.table import set_gradient
from tensorplay.registry.views import (
    Cond,
    Scan,
    Step,
    WhileLoop,
    build_cond,
    build_scan,
    trace_step,
)


def _pull_back(
    seeds: Iterable[tuple[Tensor, Tensor]], xs: Sequence[Tensor], request: Request
) -> list[Tensor | None]:
    # Attribute each new node to the body's node that it differentiates, and not to the loop.
    with changed_scope(gradient_of=None, prefix=""):
        cotangents = [(y, Cotangent(seed)) for y, seed in seeds]
        return values_of(sweep(cotangents, xs, request.aggregate, set(xs)))


def _cond_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    cond, request = Cond(node), current_request.get()
    used = [i for i, is_used in enumerate(request.used_outputs) if is_used]
    useful: set[Tensor] = set()
    for body in cond.branches:
        useful |= leading_to([body.results[i] for i in used], body.nodes)
    is_wanted = cond.by_body_input(request.wanted_inputs)
    active = [x for x in cond.captures if is_wanted[x] and x in useful]
    if not active:
        return cond.by_node_input({})

    def backward(body: Subgraph) -> list[Tensor]:
        copies = dict(zip(cond.captures, copies_of(cond.captures), strict=True))
        results, xs = call(body, [], copies, ops.recomputed), [copies[x] for x in active]
        seeds = [(copies[x], request.running_sums[x]) for x in active if x in request.running_sums]
        seeds += [(results[i], grads[i]) for i in used]
        return [*or_zeros(_pull_back(seeds, xs, request), xs), *results]

    branches = [trace(partial(backward, body), []) for body in cond.branches]
    terms = build_cond(cond.predicate, *branches_with_residuals(cond, branches))
    return cond.by_node_input(dict(zip(active, terms, strict=True)))


def _while_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    loop, request = WhileLoop(node), current_request.get()
    trips, capacity = loop.counter.output, ops.loop_capacity(loop=loop.number)
    fits, message = trips <= capacity, "the gradient needs storage for {} trips of while_loop {}"
    trips = ops.require(trips, fits, trips, loop.number, error="capacity", message=message)

    copies = copies_of(node.inputs)
    inputs = loop.by_body_input(copies)

    def step(given: Sequence[Tensor], _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = loop.call_body(given, [], inputs, ops.recomputed)
        return [results[carry.next] for carry in loop.carries], []

    initial = [inputs[carry.parameter] for carry in loop.carries]
    scan = build_scan(trace_step(step, initial), initial, [], capacity, bound=trips)
    seeds = [
        (new.output, grads[old.output.position])
        for old, new in zip(loop.carries, scan.carries, strict=True)
        if request.used_outputs[old.output.position]
    ]
    xs = [x for x, is_wanted in zip(copies, request.wanted_inputs, strict=True) if is_wanted]
    seeds += [(inputs[x], total) for x, total in request.running_sums.items()]
    found = dict(zip(xs, _pull_back(seeds, xs, request), strict=True))
    return list(map(found.get, copies))


def _scan_gradient(node: Node, *grads: Tensor) -> list[Tensor | None]:
    scan, request = Scan(node), current_request.get()
    active = activity(scan, request.wanted_inputs, request.used_outputs)
    if not (active.carries or active.sequences or active.captures):
        return scan.by_node_input({})

    initial = [grads[carry.output.position] for carry in active.carries]
    initial += or_zeros(list(map(request.running_sums.get, active.captures)), active.captures)
    sequences = [stack.output for stack in scan.history]
    sequences += [sequence.source for sequence in scan.sequences]
    sequences += [grads[stack.output.position] for stack in active.stacks]
    products = DeferredProducts(scan)
    with setting(in_loop, True):
        body = trace_step(_backward_step(scan, active, request, products), initial, sequences)
    body, read = scan_with_residuals(scan, body, initial, sequences)
    backward = build_scan(
        body, initial, read, scan.length, reverse=not scan.reverse, bound=scan.bound
    )

    xs = [carry.parameter for carry in active.carries]
    xs += [*active.captures, *(sequence.parameter for sequence in active.sequences)]
    # A sum to which the body adds nothing need not be carried.
    outputs = [c.initial if c.next is c.parameter else c.output for c in backward.carries]
    outputs += [stack.output for stack in backward.own_stacks]
    terms = dict(zip(xs, outputs, strict=False))
    for x, product in products.totals(outputs[len(xs) :]):
        terms[x] = terms[x] + product
    return scan.by_node_input(terms)


def _backward_step(
    scan: Scan, active: Activity, request: Request, products: DeferredProducts
) -> Step:
    """The backward body. It carries the carries' cotangents and the captures' running sums.

    Its results end with those of the forward body, for `scan_with_residuals`.
    """

    def step(given: Sequence[Tensor], rows: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        arguments = iter([*given, *rows])
        of_carries = [next(arguments) for _ in active.carries]
        sums = {x: next(arguments) for x in active.captures}
        carries = {carry: next(arguments) for carry in scan.carries}
        own_rows = {sequence: next(arguments) for sequence in scan.sequences}
        of_stacks = [next(arguments) for _ in active.stacks]

        copies = dict(zip(scan.captures, copies_of(scan.captures), strict=True))
        results = scan.call_body(
            list(carries.values()), list(own_rows.values()), copies, ops.recomputed
        )
        ys = [results[carry.next] for carry in active.carries]
        ys += [results[stack.row] for stack in active.stacks]
        xs = [carries[carry] for carry in active.carries]
        xs += [copies[x] for x in active.captures]
        xs += [own_rows[sequence] for sequence in active.sequences]
        seeds = list(zip(ys, [*of_carries, *of_stacks], strict=True))
        inner = {x for node in scan.body.nodes for x in can_continue(node, request.aggregate)}
        seeds += [(copies[x], total) for x, total in sums.items() if x in inner]

        terms = iter(or_zeros(_pull_back(seeds, xs, request), xs))
        following = [next(terms) for _ in active.carries]
        for x, total in sums.items():
            own = products.take(x, next(terms))
            following.append(patched_sum(own if x in inner else [total, *own], _in_turn))
        forward = [*(carry.next for carry in scan.carries), *(s.row for s in scan.own_stacks)]
        return following, [*terms, *products.factors, *(results[y] for y in forward)]

    return step


def _in_turn(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


set_gradient(ops.COND, _cond_gradient)
set_gradient(ops.WHILE_LOOP, _while_gradient)
set_gradient(ops.SCAN, _scan_gradient)
