"""The oracle: NumPy, node by node, with no fusion and no rewriting."""

import itertools
import time
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence

import numpy as np

from tensorplay.compiler.frontend.flops import count_flops
from tensorplay.compiler.frontend.program import Program, is_live, user_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import OutOfMemoryError, adopt
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node, Subgraph
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.op import Kind
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Cond, Loop, Scan, WhileLoop, loop_view
from tensorplay.runtime.backend import Linked, Plan
from tensorplay.runtime.profile import Profile, Recorder, measure

# A node to compute, and the tensors that nothing reads after it.
_Order = list[tuple[Node, list[Tensor]]]
Values = MutableMapping[Tensor, Array]


class ReferenceBackend:
    """Its memory figures count every array that is alive as if it were contiguous."""

    uses_kernels = False

    def __init__(self, memory_limit: int | None) -> None:
        self.peak_bytes = 0
        self._limit = memory_limit
        self._variables: dict[Tensor, Array] = {}

    def should_inline(self, node: Node) -> bool:
        return op_of(node).compute is None

    def lacks_float64(self, node: Node) -> bool:
        return False

    def run(self, program: Program, feeds: Sequence[Array]) -> list[Array]:
        run = Run(program, Sizes(program, feeds), self._variables)
        needed = run.peak_bytes()
        if self._limit is not None and needed > self._limit:
            raise OutOfMemoryError(
                f"the run needs {needed:,} bytes, and memory_limit is {self._limit:,}"
            )
        self.peak_bytes = max(self.peak_bytes, needed)
        try:
            values = run.execute(None, dict(zip(program.feeds, feeds, strict=True)))
            results = [np.array(values[fetch], order="C") for fetch in program.fetches]
            self.assign({variable: values[new] for variable, new in program.assignments.items()})
        except MemoryError as error:
            raise adopt(error, "the system has no memory left") from None
        return results

    def find_linked(self, program: Program, feeds: Sequence[Array]) -> Linked:
        return Linked()

    def plan(self, program: Program, feeds: Sequence[Array]) -> Plan:
        sizes = Sizes(program, feeds)
        computed = (
            user_node(node)
            for node in with_bodies(program.nodes)
            if is_live(node, program) and op_of(node).kind is not Kind.SOURCE
        )
        flops = count_flops(program.nodes, program, sizes)
        return Plan(Run(program, sizes, {}).peak_bytes(), flops, [], list(dict.fromkeys(computed)))

    def profile(self, program: Program, feeds: Sequence[Array], repeats: int) -> Profile:
        def run(record: Recorder) -> None:
            timed = Run(program, Sizes(program, feeds), self._variables, record)
            timed.execute(None, dict(zip(program.feeds, feeds, strict=True)))

        return measure(run, repeats, lambda node: ("host", [user_node(node)]))

    def assign(self, values: dict[Tensor, Array], copy: bool = True) -> None:
        self._variables.update({x: array.copy() if copy else array for x, array in values.items()})

    def read(self, variable: Tensor) -> Array:
        return self._variables.get(variable, variable.node.attrs["value"])

    def close(self) -> None:
        self._variables.clear()


class Run:
    """One run of a program."""

    def __init__(
        self,
        program: Program,
        sizes: Sizes,
        variables: Mapping[Tensor, Array],
        record: Recorder | None = None,
    ) -> None:
        self._record = record
        self._program, self._sizes, self._variables = program, sizes, variables
        kept = [*program.fetches, *program.groups, *program.assignments.values()]
        self._orders: dict[Subgraph | None, _Order] = {None: self._order(program.nodes, kept)}
        for node in with_bodies(program.nodes):
            for body in node.subgraphs:
                results = [result for result in body.results if result in program.live]
                self._orders[body] = self._order(body.nodes, results)

    def peak_bytes(self, within: Subgraph | None = None) -> int:
        in_use = peak = 0
        for node, dying in self._orders[within]:
            in_use += sum(
                self._sizes.byte_count(t) for t in node.outputs if t in self._program.live
            )
            inside = max((self.peak_bytes(body) for body in node.subgraphs), default=0)
            peak = max(peak, in_use + inside)
            in_use -= sum(map(self._sizes.byte_count, dying))
        return peak

    def execute(self, within: Subgraph | None, values: Values) -> Values:
        for node, dying in self._orders[within]:
            if node.op == ops.COND:
                values.update(self._branch(Cond(node), values))
            elif node.subgraphs:
                values.update(self._loop(loop_view(node), values))
            elif node.op not in (PLACEHOLDER, PARAMETER):
                start = time.perf_counter()
                values.update(zip(node.outputs, self.compute(node, values), strict=True))
                if self._record is not None and node.inputs:
                    self._record(node, start, time.perf_counter() - start)
            for tensor in dying:
                del values[tensor]
        return values

    def compute(self, node: Node, values: Values) -> list[Array]:
        """The outputs of a node without a body."""
        if node.op == VARIABLE:
            return [self._variables.get(user_node(node).outputs[0], node.attrs["value"])]
        return self._sizes.compute(node, values.__getitem__)

    def empty_stack(self, y: Tensor) -> Array:
        """The array that a scan writes the rows of its output `y` into."""
        return np.zeros(self._sizes.shape(y), y.dtype)

    def _branch(self, cond: Cond, outer: Values) -> dict[Tensor, Array]:
        body = cond.branch(bool(outer[cond.predicate]))
        values = self.execute(body, ChainMap({}, outer))
        pairs = zip(cond.node.outputs, body.results, strict=True)
        return {output: values[result] for output, result in pairs if output in self._program.live}

    def _loop(self, loop: Loop, outer: Values) -> dict[Tensor, Array]:
        live = self._program.live
        carries = {carry: outer[carry.initial] for carry in loop.carries if carry.parameter in live}
        sequences = {s.parameter: outer[s.source] for s in loop.sequences if s.parameter in live}
        stacks = {s: self.empty_stack(s.output) for s in loop.stacks if s.output in live}
        condition = loop.condition if isinstance(loop, WhileLoop) else None
        goes_on = condition is None or bool(outer[condition.initial])
        for row in self._rows(loop, outer) if isinstance(loop, Scan) else itertools.count():
            if not goes_on:
                break
            arguments = {carry.parameter: array for carry, array in carries.items()}
            arguments |= {parameter: array[row, ...] for parameter, array in sequences.items()}
            values = self.execute(loop.body, ChainMap(arguments, outer))
            carries = {carry: values[carry.next] for carry in carries}
            for stack, array in stacks.items():
                array[row] = values[stack.row]
            goes_on = condition is None or bool(values[condition.next])
        outputs = {carry.output: array for carry, array in carries.items()}
        return outputs | {stack.output: array for stack, array in stacks.items()}

    def _rows(self, scan: Scan, outer: Values) -> range:
        (length,) = self._sizes.attrs(scan.node)["length"]
        rows = range(length if scan.bound is None else int(outer[scan.bound]))
        return rows[::-1] if scan.reverse else rows

    def _order(self, nodes: Sequence[Node], kept: Sequence[Tensor]) -> _Order:
        """Effects in the order in which they were built, and all else as late as it can be."""
        own = {node for node in nodes if is_live(node, self._program)}
        reads = {node: [t for t in self._reads(node) if t.node in own] for node in own}
        roots = [*(n for n in nodes if n in own and _has_effects(n)), *(t.node for t in kept)]
        ordered = post_order(
            [root for root in roots if root in own], lambda node: [t.node for t in reads[node]]
        )
        readers = Counter([*kept, *(tensor for node in own for tensor in reads[node])])
        order = []
        for node in ordered:
            readers.subtract(reads[node])
            order.append((node, [t for t in dict.fromkeys(reads[node]) if not readers[t]]))
        return order

    def _reads(self, node: Node) -> Iterator[Tensor]:
        inputs = node.inputs if node.subgraphs else value_inputs(node)
        return (tensor for tensor in inputs if tensor in self._program.live)


def _has_effects(node: Node) -> bool:
    return any(inner.op == ops.REQUIRE or op_of(inner).ordered for inner in with_bodies([node]))
