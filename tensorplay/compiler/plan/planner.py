"""From fused blocks and their kernels to steps: each stored value gets a buffer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tensorplay.compiler.codegen.library.calls import KernelPart, LibraryCall
from tensorplay.compiler.codegen.parts import Kernels, PartCount, size_symbol
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.symbols import Space, Symbols
from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.loop_ir.lowering import FAILURE
from tensorplay.compiler.loop_ir.nests import LoopNest, LoopNests
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    Role,
    RoutineCall,
    Step,
    Transfer,
)
from tensorplay.compiler.tensor_ir.complex_pairs import memory_layout
from tensorplay.compiler.tensor_ir.values import Loop, Value
from tensorplay.compiler.traits import KEPT, STORED_SOURCES
from tensorplay.graph.dtypes import DType

_ROLES = {"feed": Role.FEED, "state": Role.VARIABLE, "constant": Role.CONSTANT}


def make_plan(
    program: Program,
    symbols: Symbols,
    top: FusedBlock,
    nests: LoopNests,
    kernels: Mapping[LoopNest, Kernels],
) -> ExecutionPlan:
    """The steps that run a program's top-level block."""
    planner = _Planner(program, symbols, nests, kernels)
    steps, commit = planner.steps(top)
    results = tuple(map(planner.buffer, top.block.outputs))
    checks = planner.node_numbers(nests.checks)
    counts = {symbol: count for count, symbol in planner.part_counts.items()}
    return ExecutionPlan(tuple(steps), tuple(commit), results, checks, symbols.definitions, counts)


class _Planner:
    def __init__(
        self,
        program: Program,
        symbols: Symbols,
        nests: LoopNests,
        kernels: Mapping[LoopNest, Kernels],
    ) -> None:
        self._numbers, self._symbols = program.numbers, symbols
        self._nests, self._kernels = nests, kernels
        self._buffers = {FAILURE: Buffer(FAILURE.shape, FAILURE.dtype, Role.FAILURE)}
        self.part_counts: dict[PartCount, str] = {}

    def buffer(self, value: Value) -> Buffer:
        if value not in self._buffers:
            role = _ROLES.get(value.op, Role.TEMPORARY)
            self._buffers[value] = self._new_buffer(value, role)
        return self._buffers[value]

    def node_numbers(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(self._numbers[value.node] for value in values if value.node is not None)

    def steps(self, fused: FusedBlock) -> tuple[list[Step], list[Launch]]:
        """The steps of a block, and then those that write its states."""
        steps: list[Step] = []
        for group in fused.groups:
            is_nest = group in self._nests.of
            steps += self._of_group(fused, group) if is_nest else self._call(fused, group)
        commit = [launch for group in fused.commit for launch in self._of_group(fused, group)]
        return steps, [*commit, *self._launches(self._nests.of[fused])]

    def _new_buffer(self, value: Value, role: Role = Role.TEMPORARY) -> Buffer:
        node = None if value.node is None else self._numbers[value.node]
        feed = value.attrs["position"] if role is Role.FEED else None
        return Buffer(value.shape, value.dtype, role, feed, node, value.device)

    def _of_group(self, fused: FusedBlock, group: FusionGroup) -> Iterator[Launch]:
        # Where a view of the variable had to be stored first, a "keep" is an ordinary copy.
        if group.anchor.op in KEPT and all(value.op in STORED_SOURCES for value in group.reads):
            self._buffers[group.anchor] = self._new_buffer(group.anchor, Role.KEPT)
        for member in group.members:
            if member in fused.overwrites:
                self._buffers[member] = self.buffer(fused.overwrites[member])
        return self._launches(self._nests.of[group])

    def _launches(self, nests: Iterable[LoopNest]) -> Iterator[Launch]:
        for nest in nests:
            (kernels, scratch, parts), device = self._kernels[nest], nest.device
            sizes = nest.bound.symbols
            if isinstance(parts, PartCount):
                lines, length = (_named(space, sizes) for space in (parts.lines, parts.length))
                count = parts._replace(lines=lines, length=length)
                sizes += (self.part_counts.setdefault(count, f"p{len(self.part_counts)}"),)
            own = (Buffer(_named(shape, sizes), dtype, device=device) for shape, dtype in scratch)
            buffers = (*map(self.buffer, nest.bound.values), *own)
            nodes, fused = self.node_numbers(nest.written), self.node_numbers(nest.computed)
            for kernel in kernels:
                yield Launch(kernel, buffers, sizes, nodes, fused, device)

    def _call(self, fused: FusedBlock, group: FusionGroup) -> Iterable[Step]:
        call, *results = group.members
        if call.op == "loop":
            return self._loop(fused, call, results)
        if call.op == "transfer":
            return [Transfer(self.buffer(call.inputs[0]), self.buffer(results[0]))]
        assert call.node is not None
        node, inputs = self._numbers[call.node], tuple(map(self.buffer, call.inputs))
        read = {result.attrs["position"]: self.buffer(result) for result in results}
        if call.op == "host_call":
            outputs = tuple(read.get(y.position) for y in call.node.outputs)
            return [HostCall(node, inputs, outputs, call.device)]

        def fresh(shape: Space, dtype: DType) -> Buffer:
            return Buffer(*memory_layout(shape, dtype), node=node, device=call.device)

        # A kernel writes all its outputs, so those that nothing reads need a buffer too.
        outputs_of_node = [(self._symbols.shape(y), y.dtype) for y in call.node.outputs]
        results_of_call = call.attrs["kernels"].results if call.op == "kernel_call" else ()
        layouts = enumerate(results_of_call or outputs_of_node)
        own = (read.get(position) or fresh(*layout) for position, layout in layouts)
        buffers = (*inputs, *own)
        if call.op == "plugin_call":
            check = self._nests.checks[call]
            return [PluginCall(node, buffers, check, call.device)]
        library: LibraryCall = call.attrs["kernels"]
        status = [] if library.status is None else [read[len(call.node.outputs)]]
        buffers = (*buffers, *status, *(fresh(*each) for each in library.scratch))
        return _parts(library, buffers, node, call.device)

    def _loop(self, fused: FusedBlock, call: Value, results: Sequence[Value]) -> Iterator[LoopStep]:
        loop: Loop = call.attrs["loop"]
        for inner, outer in (*loop.states.items(), *loop.captures.items()):
            self._buffers[inner] = self._new_buffer(inner) if outer is None else self.buffer(outer)
        for result in results:
            self._buffers[result] = self.buffer(result.attrs["state"])
        states, (node,) = tuple(map(self.buffer, loop.states)), self.node_numbers([call])
        for block, trips in loop.bodies:
            steps, commit = self.steps(fused.bodies[block])
            count = self.buffer(trips) if isinstance(trips, Value) else trips
            yield LoopStep(
                count, (*steps, *commit), states, call.device, node, len(loop.bodies) > 1
            )


def _named(space: Space, sizes: Sequence[str]) -> Space:
    """Extents of a formula's, with the symbols that are its sizes in one launch."""
    names = {size_symbol(position): symbol for position, symbol in enumerate(sizes)}
    return tuple(names[extent] if isinstance(extent, str) else extent for extent in space)


def _parts(
    library: LibraryCall, buffers: tuple[Buffer, ...], node: int, device: str
) -> Iterator[Step]:
    for part in library.parts:
        if isinstance(part, KernelPart):
            yield Launch(part.kernel, buffers, part.sizes, (node,), (node,), device)
        else:
            own = tuple(buffers[position] for position in part.buffers)
            yield RoutineCall(node, part.routine, own, part.sizes, device)
