"""Reading a Jacobian's pattern from the graph: which elements of x can affect which of y.

One walk from x to y gives each element the set that it depends on. It also computes whatever
constants alone decide, since indices and conditions are among those. Nothing else is evaluated.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tensorplay.autograd.paths import is_blocked
from tensorplay.autograd.traced import scratch
from tensorplay.graph.dtypes import INT64, Array, is_inexact
from tensorplay.graph.node import PARAMETER, Node, Subgraph
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import BUILT_IN
from tensorplay.registry.table import effective_gradient, has_built_in_rule, op_of
from tensorplay.registry.views import Cond, is_loop, loop_view
from tensorplay.sparse.facts import Facts, facts_for, fitted, joined, merged_shape, unknown, varies
from tensorplay.sparse.folding import computed
from tensorplay.sparse.loops import through_loop
from tensorplay.sparse.rules import everything, rule_for
from tensorplay.sparse.sets import FIRST_SET, FIXED, Sets


class Structure(NamedTuple):
    """What the graph tells of a Jacobian."""

    # A boolean matrix with sorted rows, true wherever the derivative may not be 0.
    pattern: csr_array
    # The indices and conditions on the way that constants decide, and their values.
    selectors: dict[Tensor, Array]


def structure_of(y: Tensor, x: Tensor) -> Structure:
    """The structure of the Jacobian of y in x."""
    walk = _Walk()
    inputs = walk.sets.atoms(merged_shape(x))
    if is_inexact(x.dtype):
        walk.facts[x] = Facts(inputs)
    (found,) = walk.facts_of([y])
    pattern = walk.sets.expanded(found.names.ravel(), 0)[:, FIRST_SET : FIRST_SET + inputs.size]
    pattern.sort_indices()
    discrete = {t: each.value for t, each in walk.facts.items() if not is_inexact(t.dtype)}
    return Structure(pattern, {t: value for t, value in discrete.items() if value is not None})


class _Walk:
    """The facts of the tensors visited so far. Those of a body are from its latest visit."""

    def __init__(self) -> None:
        self.sets = Sets()
        self.facts: dict[Tensor, Facts] = {}
        self._read: set[Tensor] = set()
        self._expansions: dict[Node, Subgraph] = {}
        self._is_in_rule = False

    def facts_of(self, tensors: Sequence[Tensor]) -> list[Facts]:
        """Visit what the tensors need, unless it has been visited."""
        return self._visit(ancestors(tensors, cut=self.facts), tensors, again=False)

    def _call(self, body: Subgraph, arguments: Iterable[Facts] = ()) -> list[Facts]:
        self.facts.update(zip(body.parameters, arguments, strict=True))
        return self._visit([n for n in body.nodes if n.op != PARAMETER], body.results, again=True)

    def _visit(self, nodes: list[Node], results: Sequence[Tensor], again: bool) -> list[Facts]:
        self._read.update(results, *(node.inputs for node in nodes))
        for node in nodes:
            for y, found in zip(node.outputs, self._outputs(node), strict=True):
                if again or y not in self.facts:
                    self.facts[y] = facts_for(self.sets, y, found)
        return [self.facts[y] for y in results]

    def _outputs(self, node: Node) -> Sequence[Facts]:
        op, inputs = op_of(node), [self.facts[x] for x in node.inputs]
        values = [each.value for each in inputs if each.value is not None]
        is_constant = len(values) == len(inputs)
        if is_constant and (arrays := computed(node, values)):
            return list(map(_of_constant, arrays))
        if is_constant and op.is_composite and op.provider == BUILT_IN:
            return self._expanded(node, inputs)
        is_empty = not any(math.prod(merged_shape(y)) for y in node.outputs)
        is_discrete = not (node.subgraphs or any(is_inexact(y.dtype) for y in node.outputs))
        if is_empty or is_discrete or is_blocked(node):
            return list(map(unknown, node.outputs))
        if rule := rule_for(node):
            operands = inputs[: len(split_inputs(node)[0])]
            return [Facts(rule(self.sets, _only(node, y), operands)) for y in node.outputs]
        if not (is_constant or any(varies(each.names) for each in inputs)):
            return list(map(unknown, node.outputs))
        found = self._inside(node, inputs)
        return found or [Facts(everything(self.sets, node, inputs))] * len(node.outputs)

    def _inside(self, node: Node, inputs: Sequence[Facts]) -> Sequence[Facts] | None:
        """Through the node's bodies or its expansion, if its derivatives come from those."""
        if not (has_built_in_rule(node.op) or effective_gradient(op_of(node)) is None):
            return None
        if node.op == ops.CUSTOM_GRADIENT:
            return self._custom(node, inputs)
        if node.op == ops.COND:
            return self._branches(Cond(node))
        if is_loop(node):
            loop = loop_view(node)
            trip = partial(self._call, loop.body)
            return through_loop(self.sets, loop, self.facts, self._read, trip)
        return self._expanded(node, inputs) if op_of(node).is_composite else None

    def _expanded(self, node: Node, inputs: Sequence[Facts]) -> list[Facts]:
        if node.subgraphs:
            return self._call(node.subgraphs[0])
        if node not in self._expansions:
            with scratch():
                specs = [x.spec for x in node.inputs]
                self._expansions[node] = trace(lambda *xs: expand_node(node, xs), specs)
        self.facts_of(self._expansions[node].captures)
        return self._call(self._expansions[node], inputs)

    def _branches(self, cond: Cond) -> list[Facts]:
        choice = self.facts[cond.predicate].value
        if choice is not None:
            return self._call(cond.branch(bool(choice)))
        pairs = zip(*map(self._call, cond.branches), strict=True)
        return [Facts(joined(self.sets, [a.names, b.names])) for a, b in pairs]

    def _custom(self, node: Node, inputs: Sequence[Facts]) -> list[Facts] | None:
        """The gradient function decides the derivative, so this reads its pattern, and transposes.

        It may hold its own op again without end, so a custom gradient inside it is taken as full.
        """
        closed_over = ops.custom_inputs(node).closed_over
        if self._is_in_rule or any(varies(self.facts[x].names) for x in closed_over):
            return None
        (body, positions), sets = node.attrs["backward"](), self.sets
        self.facts_of(body.captures)
        first = len(sets)
        grads = {y: sets.atoms(merged_shape(y)) for y in node.outputs if is_inexact(y.dtype)}
        end, self._is_in_rule = len(sets), True
        terms = self._call(body, [*inputs, *map(Facts, grads.values())])
        self._is_in_rule = False
        found = np.full(end - first, FIXED)
        for position, term in zip(positions, terms, strict=True):
            argument = inputs[position].names
            if varies(argument):
                names = fitted(sets, term.names, argument.shape).ravel()
                elements, outputs = sets.expanded(names, end)[:, first:end].nonzero()
                own = sets.union(outputs.astype(INT64), argument.ravel()[elements], len(found))
                found = np.broadcast_to(joined(sets, [found, own]), found.shape)
        return [Facts(found[grads[y] - first]) if y in grads else unknown(y) for y in node.outputs]


def _only(node: Node, output: Tensor) -> Node:
    return node if len(node.outputs) == 1 else replace(node, outputs=(output,))


def _of_constant(value: Array) -> Facts:
    return Facts(np.array(FIXED) if value.all() else (value != 0).astype(INT64), value)
