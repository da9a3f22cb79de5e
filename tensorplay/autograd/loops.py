"""The gradient of `scan`: a second scan, in the other direction, over the sweep of the body."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.sweep import Request, current_request, depending_on, sweep
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs, symbolic_attrs
from tensorplay.registry.table import register_gradient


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
    count = attrs["carries"]
    operands, sizes = split_inputs(node)
    inputs = [*operands, *node.inputs[len(operands) + len(sizes) :]]
    wanted = (
        request.wanted_inputs[: len(operands)] + request.wanted_inputs[len(operands) + len(sizes) :]
    )
    active = _activity(body, count, wanted, request.used_outputs)
    if not (active.carries or active.sequences or active.captures):
        return [None] * len(node.inputs)

    history = node.outputs[len(node.outputs) - count :]
    starts = [grads[i] for i in active.carries]
    starts += [ops.filled_like(inputs[i], 0) for i in active.captures]
    sequences = [*history, *operands[count:], *(grads[i] for i in active.outputs)]
    step = _backward_step(body, inputs[len(operands) :], active, request)
    backward = trace(step, [*(start.spec for start in starts), *row_specs(sequences)])
    last, stacked = loop(backward, starts, sequences, attrs["length"][0], not attrs["reverse"])

    positions = [*active.carries, *active.captures, *active.sequences]
    found = dict(zip(positions, [*last, *stacked], strict=True))
    terms = [found.get(position) for position in range(len(inputs))]
    return [*terms[: len(operands)], *[None] * len(sizes), *terms[len(operands) :]]


def _backward_step(
    body: Subgraph, captured: Sequence[Tensor], active: _Activity, request: Request
) -> Callable[..., list[Tensor]]:
    """The backward body. It carries the carries' cotangents and the captures' running sums."""

    def step(*arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        incoming = [next(remaining) for _ in active.carries]
        sums = [next(remaining) for _ in active.captures]
        parameters = [next(remaining) for _ in body.parameters]
        # Copies keep the sweep inside the body, and captures apart where one depends on another.
        copies = [ops.identity(tensor) for tensor in captured]
        results = call(body, parameters, dict(zip(body.captures, copies, strict=True)))
        seeded = zip([*active.carries, *active.outputs], [*incoming, *remaining], strict=True)
        seeds = [(results[i], Cotangent(seed)) for i, seed in seeded]
        inputs = [*parameters, *copies]
        xs = [inputs[i] for i in (*active.carries, *active.captures, *active.sequences)]
        cotangents = sweep(seeds, xs, request.aggregate, set(inputs))
        terms = [
            ops.filled_like(x, 0) if cotangent is None else cotangent.value
            for x, cotangent in zip(xs, cotangents, strict=True)
        ]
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
