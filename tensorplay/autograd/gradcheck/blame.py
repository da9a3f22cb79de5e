"""Finding the node at fault. Each is checked by itself, on the values that it really got."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tensorplay.autograd.gradcheck.differences import difference
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.autograd.paths import is_blocked, operands
from tensorplay.autograd.traced import scratch
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.node import Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import call
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order
from tensorplay.registry import ops
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import Kind
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of
from tensorplay.registry.views import Cond, Loop, Scan, WhileLoop, is_loop, loop_view
from tensorplay.session import Session

Feeds = Mapping[Tensor, Array]

# The most trips of a loop that are searched.
_TRIPS = 1024


class Fault(Enum):
    """The kind of problem that a node has."""

    WRONG = "its rule disagrees with its values"
    CUT = "it passes no gradient, though its values vary"
    KINK = "it has no derivative at its input"
    NOT_FINITE = "its values or its gradient are not finite"


@dataclass(frozen=True)
class Finding:
    """A node at fault, and along a random direction in one input, the two slopes that differ."""

    fault: Fault
    node: Node
    input: int = 0
    by_rule: float = 0
    by_values: float = 0
    # Their difference, relative to the size of the terms that they sum.
    error: float = 0


def values_of(tensors: Sequence[Tensor], feeds: Feeds) -> dict[Tensor, Array]:
    """The tensors' values by NumPy."""
    with scratch() as graph:
        return dict(
            zip(tensors, Session(graph, "reference").run(list(tensors), feeds), strict=True)
        )


def path_between(ys: Sequence[Tensor], xs: Sequence[Tensor], feeds: Feeds) -> list[Node]:
    """The nodes that a change of the xs passes on its way to the ys, blocked or not."""
    behind = set(post_order(ys, lambda y: () if y in feeds else operands(y.node)))
    varying, path = set(xs), []
    for node in ancestors(ys, cut=feeds):
        is_between = not (behind.isdisjoint(node.outputs) or varying.isdisjoint(operands(node)))
        if is_between and op_of(node).kind is not Kind.SOURCE:
            varying.update(node.outputs)
            path.append(node)
    return path


def findings(ys: Sequence[Tensor], xs: Sequence[Tensor], feeds: Feeds) -> Iterator[Finding]:
    """The problems of the nodes between the xs and the ys, in topological order."""
    path = path_between(ys, xs, feeds)
    read = list(dict.fromkeys(x for node in path for x in operands(node)))
    values, varying = values_of(read, feeds), {*xs, *(y for node in path for y in node.outputs)}
    used = {*ys, *read}
    for node in path:
        own = {x: values[x] for x in operands(node)}
        inputs = [x for x in dict.fromkeys(operands(node)) if x in varying and is_inexact(x.dtype)]
        outputs = [y for y in node.outputs if y in used and is_inexact(y.dtype)]
        # A custom gradient's function reads what it closes over, so the feeds stay in force.
        given = {**feeds, **own} if node.op == ops.CUSTOM_GRADIENT else own
        if inputs and outputs and (finding := _examine(node, outputs, inputs, given)):
            yield from _inside(node, inputs, own) if _is_made_of_others(node) else [finding]


def _examine(node: Node, ys: list[Tensor], xs: list[Tensor], feeds: Feeds) -> Finding | None:
    finding = _at_point(node, ys, xs, feeds)
    if finding is None or finding.fault not in (Fault.KINK, Fault.NOT_FINITE):
        return finding
    # A wrong rule also fails near the kink, where a right one passes.
    rng = np.random.default_rng(0)
    shifts = {x: rng.uniform(1e-3, 1e-2, feeds[x].shape) * np.maximum(1, abs(feeds[x])) for x in xs}
    moved = {x: np.asarray(feeds[x] + shift, x.dtype) for x, shift in shifts.items()}
    beside = _at_point(node, ys, xs, {**feeds, **moved})
    return beside if beside and beside.fault is Fault.WRONG else finding


def _at_point(node: Node, ys: list[Tensor], xs: list[Tensor], feeds: Feeds) -> Finding | None:
    with scratch() as graph:
        problem = Problem(ys, xs, feeds, Session(graph, "reference"))
    rng = np.random.default_rng(0)
    # An element that is not finite may be one that `where` drops, so it is left out.
    weights = np.where(np.isfinite(problem.value), rng.uniform(1.5, 3, problem.outputs.size), 0)
    weights *= rng.choice([-1, 1], weights.size)
    gradient = problem.pull(weights)
    for number, x in enumerate(xs):
        for direction in _directions(gradient, problem.inputs.span(number), rng):
            if found := _along(problem, weights, np.nan_to_num(gradient), direction):
                fault = Fault.CUT if found[0] is Fault.WRONG and is_blocked(node) else found[0]
                position = next((i for i, other in enumerate(operands(node)) if other is x), 0)
                return Finding(fault, node, position, *found[1:])
    is_finite = np.isfinite(gradient).all() and np.isfinite(problem.value).all()
    return None if is_finite else Finding(Fault.NOT_FINITE, node)


def _directions(gradient: Array, span: slice, rng: np.random.Generator) -> Iterator[Array]:
    """One for each class of slopes of like size, as a large one hides a small one's error."""
    classes = np.full(gradient.size, np.nan)
    classes[span] = np.floor(np.log10(np.maximum(np.abs(gradient[span]), 1e-12)) / 3)
    for size in np.unique(classes[np.isfinite(classes)]):
        yield rng.uniform(0.5, 1, gradient.size) * (classes == size)


def _along(
    problem: Problem, weights: Array, gradient: Array, direction: Array
) -> tuple[Fault, float, float, float] | None:
    """The fault, both slopes and the error; or None if a precise step agrees with the rule."""
    step, rtol = (1e-6, 1e-6) if problem.precision < 1e-10 else (1e-3, 2e-3)
    size = np.abs(np.nan_to_num(problem.point))
    scales = [np.maximum(1, size), np.where(size > 0, size, 1), np.ones_like(size)]
    verdict = None
    for scale, factor in [(scale, factor) for factor in (1, 30, 1 / 30) for scale in scales]:
        try:
            found = difference(problem, factor * step * scale * direction, factor * step)
        except TensorPlayError:  # The step left the op's domain.
            continue
        live = (weights != 0) & ((found.before != 0) | (found.after != 0))
        by_values, before, after = (weights[live] @ part[live] for part in found[:3])
        terms = gradient * np.nan_to_num(found.direction)
        total = np.abs(terms).sum() + np.abs(weights * found.central)[live].sum()
        noise, error = np.abs(weights * found.noise)[live].sum(), abs(terms.sum() - by_values)
        if error <= rtol * total + noise and (noise < 100 * rtol * total or verdict is None):
            return None
        is_smooth = abs(after - before) <= error / 4 + 2 * noise
        if verdict is None or (is_smooth and error > 4 * noise and verdict[0] is Fault.KINK):
            verdict = (
                Fault.WRONG if is_smooth else Fault.KINK,
                terms.sum(),
                by_values,
                error / total,
            )
    return verdict


def _is_made_of_others(node: Node) -> bool:
    """Whether the node's gradient is that of its bodies or its expansion."""
    has_bodies = bool(node.subgraphs) and has_built_in_rule(node.op)
    return not node.no_grad and (has_bodies or effective_gradient(op_of(node)) is None)


def _inside(node: Node, xs: list[Tensor], feeds: Feeds) -> Iterator[Finding]:
    """The findings among the nodes that the node's gradient is made from."""
    with scratch():
        outer = {x: ops.placeholder(shape=a.shape, dtype=a.dtype) for x, a in feeds.items()}
        given, varied = {outer[x]: a for x, a in feeds.items()}, [outer[x] for x in xs]
        if is_loop(node):
            found = _in_trips(loop_view(node), outer, given, varied)
        elif node.op == ops.COND:
            cond = Cond(node)
            body = cond.branch(bool(feeds[cond.predicate]))
            found = list(findings(call(body, [], outer), varied, given))
        else:
            with changed_scope(model=None if node.subgraphs else node):
                outputs = expand_node(node, [outer[x] for x in node.inputs])
            found = list(findings(outputs, varied, given))
    yield from found


def _in_trips(
    loop: Loop, outer: dict[Tensor, Tensor], given: Feeds, varied: list[Tensor]
) -> list[Finding]:
    inputs = {x: given[outer[x]] for x in loop.node.inputs}
    carries = {carry: inputs[carry.initial] for carry in loop.carries}
    sequences = [inputs[sequence.source] for sequence in loop.sequences]
    of_carries = [ops.placeholder(shape=a.shape, dtype=a.dtype) for a in carries.values()]
    of_rows = [ops.placeholder(shape=a.shape[1:], dtype=a.dtype) for a in sequences]
    results = loop.call_body(of_carries, of_rows, outer)
    ys, following = [results[y] for y in loop.body.results], [results[c.next] for c in carries]
    xs = [x for x in (*varied, *of_carries, *of_rows) if is_inexact(x.dtype)]
    found: list[Finding] = []
    for row in _rows(loop, inputs)[:_TRIPS] if isinstance(loop, Scan) else range(_TRIPS):
        if isinstance(loop, WhileLoop) and not carries[loop.condition]:
            break
        arguments = [*carries.values(), *(sequence[row, ...] for sequence in sequences)]
        feeds = {**given, **dict(zip([*of_carries, *of_rows], arguments, strict=True))}
        # One check of the whole iteration is quicker than one for each of its nodes.
        if _at_point(loop.node, ys, xs, feeds):
            found += findings(ys, xs, feeds)
        if any(finding.fault is Fault.WRONG for finding in found):
            break
        values = values_of(following, feeds)
        carries = {carry: values[results[carry.next]] for carry in carries}
    return found


def _rows(scan: Scan, inputs: Feeds) -> range:
    """The rows that the scan visits, in order."""
    count = scan.length if scan.bound is None else scan.bound
    rows = range(count if isinstance(count, int) else int(inputs[count]))
    return rows[::-1] if scan.reverse else rows
