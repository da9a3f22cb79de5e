"""From a block of values to steps: fuse, order, give each stored value a buffer, make kernels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from tensorplay.compiler.codegen.schedules import kernels_for
from tensorplay.compiler.fusion.grouping import (
    FusionGroup,
    form_groups,
    kept_values,
    prerequisites,
    roots_of,
)
from tensorplay.compiler.fusion.merging import merge_groups
from tensorplay.compiler.fusion.ordering import can_overwrite, commit_groups, order_groups
from tensorplay.compiler.loop_ir.builder import BoundFormula
from tensorplay.compiler.loop_ir.lowering import FAILURE, lower_copies, lower_group
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    LoopStep,
    Role,
    Step,
    Transfer,
)
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.control_flow import Loop
from tensorplay.compiler.tensor_ir.values import SCATTERS, STORED_SOURCES, Block, Value
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import post_order
from tensorplay.registry.ops import MAX_OPERANDS

_SOURCES = {
    "feed": (Role.FEED, "position"),
    "state": (Role.VARIABLE, "variable"),
    "constant": (Role.CONSTANT, "value"),
}


def make_plan(
    block: Block, target_of: Callable[[str], Target], symbols: Mapping[str, int] | None = None
) -> ExecutionPlan:
    """The steps that run a program's top-level block.

    With `symbols`, their order is searched for little memory at those sizes. The kernels are the
    same in any order, and so are the results' bits.
    """
    planner = _Planner(target_of, symbols)
    steps, commit = planner.plan(block)
    results = tuple(map(planner.buffer, block.outputs))
    return ExecutionPlan(tuple(steps), tuple(commit), results, tuple(planner.checks))


class _Planner:
    def __init__(
        self, target_of: Callable[[str], Target], symbols: Mapping[str, int] | None
    ) -> None:
        self.checks: list[Node] = []
        self._target_of, self._symbols = target_of, symbols
        self._buffers = {FAILURE: Buffer(FAILURE.shape, FAILURE.dtype, Role.FAILURE)}

    def buffer(self, value: Value) -> Buffer:
        if value not in self._buffers:
            role, key = _SOURCES.get(value.op, (Role.TEMPORARY, ""))
            self._buffers[value] = Buffer(
                value.shape, value.dtype, role, value.attrs.get(key), value.node, value.device
            )
        return self._buffers[value]

    def plan(self, block: Block) -> tuple[list[Step], list[Launch]]:
        """The steps of a block, and then those that write its states."""
        roots = roots_of(block)
        values = list(post_order(roots, prerequisites))
        kept = kept_values(block, values)
        graph = merge_groups(form_groups(values, kept), values, set(block.assignments.values()))
        readers = Counter(value for group in graph.position for value in group.reads)
        stored = kept | set(readers)
        last, in_place = commit_groups(graph, block.assignments)
        self._buffers.update((value, self.buffer(state)) for value, state in in_place.items())

        steps: list[Step] = []
        for group in order_groups(graph, roots, stored, set(last), self._symbols):
            written = [member for member in group.members if member in stored]
            readers.subtract(list(group.reads))
            if group.anchor.op == "host":
                steps.append(self._host_call(group))
            elif group.anchor.op == "transfer":
                call, arrived = group.members
                steps.append(Transfer(self.buffer(call.inputs[0]), self.buffer(arrived)))
            elif group.anchor.op == "loop":
                steps += self._loop(group)
            else:
                dying = [v for v in group.reads if not readers[v] and v not in kept]
                self._reuse(group, dying, written)
                steps += self._launches(group, written)
        commit = [
            launch
            for group in last
            for launch in self._launches(group, [m for m in group.members if m in stored])
        ]
        pending = [(new, state) for state, new in block.assignments.items() if new not in in_place]
        return steps, [*commit, *self._copies(pending)]

    def _copies(self, pairs: Sequence[tuple[Value, Value]]) -> Iterator[Launch]:
        """Copy each (value, state), with a few of one shape in each kernel."""
        by_shape = defaultdict(list)
        for value, state in pairs:
            if 0 not in state.shape:
                by_shape[state.shape, state.device].append((value, state))
        for alike in by_shape.values():
            for start in range(0, len(alike), MAX_OPERANDS):
                some = alike[start : start + MAX_OPERANDS]
                yield from self._launch(lower_copies(some), [value for value, _ in some])

    def _reuse(self, group: FusionGroup, dying: Sequence[Value], written: Sequence[Value]) -> None:
        """Let new values take the buffers of those that the group is the last to read."""
        free = [value for value in dying if value.op not in STORED_SOURCES]
        for new in written:
            old = next((old for old in free if can_overwrite(group, old, new)), None)
            if old is not None:
                free.remove(old)
                self._buffers[new] = self.buffer(old)

    def _host_call(self, group: FusionGroup) -> HostCall:
        call, *outputs = group.members
        assert call.node is not None
        buffers = {output.attrs["position"]: self.buffer(output) for output in outputs}
        positions = range(len(call.node.outputs))
        inputs = tuple(map(self.buffer, call.inputs))
        return HostCall(call.node, inputs, tuple(map(buffers.get, positions)), call.device)

    def _loop(self, group: FusionGroup) -> Iterator[LoopStep]:
        call, *outputs = group.members
        loop: Loop = call.attrs["loop"]
        for inner, outer in (*loop.states.items(), *loop.captures.items()):
            fresh = Buffer(inner.shape, inner.dtype, node=inner.node, device=call.device)
            self._buffers[inner] = fresh if outer is None else self.buffer(outer)
        for output in outputs:
            self._buffers[output] = self.buffer(output.attrs["state"])
        for block, trips in loop.bodies:
            steps, commit = self.plan(block)
            count = self.buffer(trips) if isinstance(trips, Value) else trips
            yield LoopStep(
                count, (*steps, *commit), tuple(map(self.buffer, loop.states)), call.device
            )

    def _launches(self, group: FusionGroup, written: Sequence[Value]) -> Iterator[Launch]:
        anchor = group.anchor
        if 0 in anchor.shape:
            return
        if anchor.op == "report":
            assert anchor.node is not None
            self.checks.append(anchor.node)
        formulas = lower_group(group, written, len(self.checks))
        if anchor.op in SCATTERS and self._buffers.get(anchor.inputs[0]) is self.buffer(anchor):
            del formulas[0]  # The operand is in place already.
        for bound in formulas:
            yield from self._launch(bound, written, [anchor, *group.computed])

    def _launch(
        self, bound: BoundFormula, written: Sequence[Value], computed: Sequence[Value] = ()
    ) -> list[Launch]:
        device = (computed or written)[0].device
        kernels, scratch = kernels_for(bound.formula, self._target_of(device))
        own = (Buffer((length,), dtype, device=device) for length, dtype in scratch)
        buffers = (*map(self.buffer, bound.values), *own)
        nodes, fused = _nodes_of(written), _nodes_of(computed or written)
        return [Launch(kernel, buffers, bound.symbols, nodes, fused, device) for kernel in kernels]


def _nodes_of(values: Sequence[Value]) -> tuple[Node, ...]:
    return tuple(value.node for value in values if value.node is not None)
