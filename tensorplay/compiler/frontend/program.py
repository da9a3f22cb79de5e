"""The first stage: a private copy of what the fetches need, with composites inlined."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.frontend.float32_twins import Float32Twins
from tensorplay.compiler.frontend.grad_updates import join_accumulations
from tensorplay.compiler.frontend.masked_products import as_one_product, masked_product
from tensorplay.compiler.frontend.repeated_loops import Replacement, find_replacements
from tensorplay.compiler.frontend.shared_updates import replay_joined
from tensorplay.compiler.traits import COMBINING_SCATTERS, COMPOSITES_WITH_KERNELS, SCATTERS
from tensorplay.graph.dtypes import is_double, is_inexact
from tensorplay.graph.errors import ArgumentError, ShapeError, TensorPlayError, locate
from tensorplay.graph.graph import Graph, append_node
from tensorplay.graph.modes import setting
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node, describe
from tensorplay.graph.scope import Scope, changed_scope, current_scope
from tensorplay.graph.shapes import is_known, may_match
from tensorplay.graph.subgraphs import call_in_place, copy_node, replay, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP, apply_op
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.kernels import kernel_devices
from tensorplay.registry.needs import Needs, value_inputs
from tensorplay.registry.op import Kind
from tensorplay.registry.table import find_op, op_of

# Constants up to this size are folded or merged by their contents. Of a larger one, the compiler
# reads only whether it is the very same array as another.
SMALL_CONSTANT_BYTES = 4096


class ImplicitFeed(NamedTuple):
    """A feed that the session adds: for which op, and which stream or loop."""

    op: str
    number: int
    is_live: bool


class Fallback(NamedTuple):
    """The inlined expansion of a node that stays whole, for sizes that its kernel declines."""

    nodes: list[Node]
    outputs: list[Tensor]


@dataclass(frozen=True, eq=False)
class Program:
    """What one choice of fetches and feeds runs. Each node's `origin` is the user's node."""

    nodes: list[Node]
    feeds: list[Tensor]
    # The fetches that have a value, and those that only run things.
    fetches: list[Tensor]
    groups: list[Tensor]
    # The tensors whose values are needed. The other nodes are here for their shapes.
    live: set[Tensor]
    # Each variable of the user's that the run assigns, and its new value.
    assignments: dict[Tensor, Tensor]
    # The positions of the feeds whose values, and not only shapes, decide some size.
    size_feeds: list[int]
    # The last of the feeds.
    implicit_feeds: list[ImplicitFeed]
    # Whether it has effects that a second attempt at a run would repeat, such as collectives.
    has_ordered_ops: bool
    fallbacks: Mapping[Node, Fallback]
    # The loops and branches that need not run, since another computes their results too.
    replacements: Mapping[Node, Replacement]
    # All nodes, those in bodies too, and the position of each. A plan refers to them by that.
    numbered: Sequence[Node]
    numbers: Mapping[Node, int]
    # Each live node that is not a primitive, after the top-level node that it is or lies in.
    calls: Sequence[tuple[Node, Node]]
    # The same for each live scatter.
    scatters: Sequence[tuple[Node, Node]]
    # The nodes that read or give float64 on a device that has none.
    without_float64: frozenset[Node]

    @property
    def has_gradients(self) -> bool:
        """Whether reverse mode built any of its nodes."""
        return any(user_node(node).gradient_of is not None for node in self.nodes)


def make_program(
    fetches: Sequence[Tensor],
    feeds: Sequence[Tensor],
    should_inline: Callable[[Node], bool],
    must_be_finite: bool = False,
    uses_kernels: bool = False,
    lacks_float64: Callable[[Node], bool] = lambda _: False,
) -> Program:
    """Prune, inline, and check that the run is complete and assigns no variable twice.

    With `must_be_finite`, a run fails before it gives or assigns a NaN or an infinity. With
    `uses_kernels`, a composite that may have a kernel also stays whole, beside its expansion.
    `lacks_float64` says that of the device on which a node of the user's runs.
    """
    graph = Graph()
    inliner = _Inliner(graph, should_inline, uses_kernels, Float32Twins(lacks_float64))
    with setting(current_scope, Scope(graph)):
        substitution = {feed: _stand_in(feed, graph) for feed in feeds}
        own_feeds = list(substitution.values())
        needed = ancestors(fetches, cut=substitution)
        join_accumulations(needed, substitution, inliner)
        replay_joined(needed, substitution, inliner)
        own_fetches = [substitution[fetch] for fetch in fetches]
        live = _live(own_fetches, inliner.fallbacks)
        assignments = _assignments(graph.nodes, live, set(feeds))
        if must_be_finite:
            own_fetches.append(_finite_check([*own_fetches, *assignments.values()]))
            live = _live(own_fetches, inliner.fallbacks)
    own_feeds += inliner.implicit_feeds.values()
    nodes = graph.nodes
    deciding = _deciding_sizes(nodes)
    _require_feeds(nodes, live | deciding, set(own_feeds))
    numbered = list(with_bodies(nodes))
    has_ordered_ops = any(op_of(node).ordered for node in numbered)
    # A replacement changes the order in which nodes run.
    replacements = (
        {} if has_ordered_ops else find_replacements(nodes, live, _needs(inliner.fallbacks))
    )
    return Program(
        nodes=nodes,
        feeds=own_feeds,
        fetches=[fetch for fetch in own_fetches if fetch.node.op != GROUP],
        groups=[fetch for fetch in own_fetches if fetch.node.op == GROUP],
        live=live,
        assignments=assignments,
        size_feeds=[position for position, feed in enumerate(own_feeds) if feed in deciding],
        implicit_feeds=[
            ImplicitFeed(*key, feed in live) for key, feed in inliner.implicit_feeds.items()
        ],
        has_ordered_ops=has_ordered_ops,
        fallbacks=inliner.fallbacks,
        replacements=replacements,
        numbered=numbered,
        numbers={node: number for number, node in enumerate(numbered)},
        calls=[
            (outermost, node)
            for outermost in nodes
            for node in with_bodies([outermost])
            if not (op_of(node).primitive or live.isdisjoint(node.outputs))
        ],
        without_float64=frozenset(
            node
            for outermost in nodes
            if lacks_float64(user_node(outermost))
            for node in with_bodies([outermost])
            if any(is_double(x.dtype) for x in (*node.inputs, *node.outputs))
        ),
        scatters=[
            (outermost, node)
            for outermost in nodes
            for node in with_bodies([outermost])
            if (node.op in SCATTERS or node.op in COMBINING_SCATTERS) and node.outputs[0] in live
        ],
    )


def user_node(node: Node) -> Node:
    """The node of the user's graph that a program's node stands for."""
    return node.origin or node


def is_live(node: Node, program: Program) -> bool:
    """Whether the run needs a value of the node's."""
    return any(output in program.live for output in node.outputs)


def at_node(error: TensorPlayError, node: Node) -> TensorPlayError:
    """`error`, naming the user's node and line."""
    return locate(error, describe(node), node.source, final=True)


def _live(fetches: Sequence[Tensor], fallbacks: Mapping[Node, Fallback]) -> set[Tensor]:
    return set(post_order(fetches, _needs(fallbacks)))


def _needs(fallbacks: Mapping[Node, Fallback]) -> Callable[[Tensor], Iterable[Tensor]]:
    needs = Needs()

    def with_fallback(tensor: Tensor) -> Iterable[Tensor]:
        fallback = fallbacks.get(tensor.node)
        return [*needs(tensor), fallback.outputs[tensor.position]] if fallback else needs(tensor)

    return with_fallback if fallbacks else needs


def _stand_in(feed: Tensor, graph: Graph) -> Tensor:
    with changed_scope(origin=feed.node):
        return append_node(graph, PLACEHOLDER, (), [feed.spec], {}).outputs[0]


def _finite_check(results: Sequence[Tensor]) -> Tensor:
    checks = []
    for result in results:
        if is_inexact(result.dtype):
            with changed_scope(origin=user_node(result.node)):
                holds, message = ops.isfinite(result), "the result has a NaN or an infinity"
                checks.append(ops.require(np.True_, holds, error="anomaly", message=message))
    return apply_op(find_op(GROUP), checks, {})


class _Inliner:
    """Rebuilds nodes in a program's graph."""

    def __init__(
        self,
        graph: Graph,
        should_inline: Callable[[Node], bool],
        uses_kernels: bool,
        twins: Float32Twins,
    ) -> None:
        self.implicit_feeds: dict[tuple[str, int], Tensor] = {}
        self.fallbacks: dict[Node, Fallback] = {}
        self._graph, self._should_inline, self._uses_kernels = graph, should_inline, uses_kernels
        self._twins = twins

    def __call__(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        op = op_of(node)
        if node.op in (ops.STREAM_KEY, ops.LOOP_CAPACITY):
            (number,) = node.attrs.values()
            key = (node.op, number)
            if key not in self.implicit_feeds:
                self.implicit_feeds[key] = _stand_in(node.outputs[0], self._graph)
            return [self.implicit_feeds[key]]
        with changed_scope(origin=user_node(node)):
            if node.op == "concat":
                inputs = _in_few_pieces(inputs, node.attrs["axis"])
            if node.op == "matmul" and self._uses_kernels and (parts := masked_product(*inputs)):
                return call_in_place(trace(lambda: [as_one_product(parts)], []), (), self)
            if self._twins.applies_to(node):
                return self._twins.copy(node, inputs)
            if not (op.is_composite and self._should_inline(node)):
                return copy_node(node, inputs, self)
            if op.kind is Kind.MATRIX and not all(is_known(x.shape) for x in inputs):
                # Nothing reads this copy. Its type rule gives the error for a matrix's real shape.
                copy_node(node, inputs)
            outputs, nodes = _expansion(node, inputs)
        substitution = {tensor: tensor for tensor in inputs}
        replay(nodes, substitution, self)
        results = [substitution[output] for output in outputs]
        has_kernels = node.op in COMPOSITES_WITH_KERNELS or node.op in COMBINING_SCATTERS
        if not (self._uses_kernels and (has_kernels or kernel_devices(op))):
            return results
        with changed_scope(origin=user_node(node)):
            whole = copy_node(node, inputs)
        outer = {*inputs, *self._twins.of(inputs)}
        self.fallbacks[whole[0].node] = Fallback(ancestors(results, cut=outer), results)
        return whole


def _in_few_pieces(parts: list[Tensor], axis: int) -> list[Tensor]:
    """`parts` joined in rounds, until one kernel can take them. Here the joints get their sizes."""
    while len(parts) > ops.MAX_OPERANDS:
        starts = range(0, len(parts), ops.MAX_OPERANDS)
        parts = [ops.concat(*parts[i : i + ops.MAX_OPERANDS], axis=axis) for i in starts]
    return parts


def _expansion(node: Node, inputs: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Node]]:
    """The outputs and nodes of a composite, built aside since they may hold composites too."""
    try:
        body = trace(lambda: expand_node(node, inputs), [])
        declared, built = ([t.spec for t in tensors] for tensors in (node.outputs, body.results))
        if len(declared) != len(built) or not all(
            a.dtype == b.dtype and may_match(a.shape, b.shape)
            for a, b in zip(declared, built, strict=True)
        ):
            raise ShapeError(
                f"the expansion gives {', '.join(map(str, built))}, but the type rule "
                f"promised {', '.join(map(str, declared))}; make them agree"
            )
    except TensorPlayError as error:
        at_node(error, node)
        raise
    return body.results, body.nodes


def _deciding_sizes(nodes: list[Node]) -> set[Tensor]:
    """The tensors that planning must evaluate to find the dynamic sizes."""

    def operands(tensor: Tensor) -> Sequence[Tensor]:
        node = tensor.node
        if node.op in (VARIABLE, PARAMETER, ops.ASSIGN) or node.subgraphs:
            error = ShapeError(
                "a size cannot depend on a variable or on control flow, since shapes are fixed "
                "before a run; compute it from tp.shape, constants and feeds"
            )
            raise at_node(error, node)
        return value_inputs(node)

    sizes = (size for node in with_bodies(nodes) for size in split_inputs(node)[1])
    return set(post_order(sizes, operands))


def _require_feeds(nodes: list[Node], needed: set[Tensor], fed: set[Tensor]) -> None:
    for node in nodes:
        (tensor, *_) = node.outputs
        is_unfed = node.op == PLACEHOLDER and tensor not in fed
        if is_unfed and (tensor in needed or not is_known(tensor.shape)):
            error = ArgumentError(
                f"the placeholder {user_node(node).name!r}, a {tensor.spec}, is needed but was "
                "not fed; add it to the feeds"
            )
            raise at_node(error, node)


def _assignments(nodes: list[Node], live: set[Tensor], fed: set[Tensor]) -> dict[Tensor, Tensor]:
    assignments: dict[Tensor, Tensor] = {}
    for node in nodes:
        if node.op != ops.ASSIGN or node.outputs[0] not in live:
            continue
        variable = user_node(node).inputs[0]
        if variable in fed:
            problem = "is both fed and assigned; set it with session.assign instead of feeding it"
        elif variable in assignments:
            problem = (
                f"is assigned twice in one run, also at {assignments[variable].node.source}; "
                "combine the two, or run them one after the other"
            )
        else:
            assignments[variable] = node.outputs[0]
            continue
        raise at_node(ArgumentError(f"the variable {variable.name!r} {problem}"), node)
    return assignments
