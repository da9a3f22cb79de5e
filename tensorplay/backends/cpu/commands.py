"""A plan as a table of commands for runtime.ll, which makes a whole run one native call."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplay.backends.cpu.jit import Function
from tensorplay.backends.cpu.routines import routine
from tensorplay.backends.cpu.runtime import Pool
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.memory import byte_count, evaluate
from tensorplay.compiler.plan.steps import (
    Buffer,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    Role,
    RoutineCall,
    Step,
)
from tensorplay.graph.dtypes import Array
from tensorplay.registry.ops import MAX_DETAILS
from tensorplay.runtime.device import Layout

# The table starts with the position to run from, the pool, and the failure record.
FAILURE_RECORD = slice(2, 3 + MAX_DETAILS)
FIRST_COMMAND = FAILURE_RECORD.stop

# In the units of `Kernel.cost`, of which a core does some ten per nanosecond.
_LAUNCH_COST = 200
_SMALLEST_CHUNK_COST = 100_000
INTERRUPT_COST = 200_000_000
# A C function's cost is unknown. This lets Python see Ctrl-C after at most a thousand calls.
_CALL_COST = INTERRUPT_COST // 1000
_CHUNKS_PER_THREAD = 8
# What a count that only the run can tell is taken for: enough to make any loop a long one.
_UNKNOWN_TRIPS = INTERRUPT_COST


class _Opcode(IntEnum):
    LAUNCH = 0
    BEGIN = 1
    END = 2
    CHECK = 3
    LEAVE = 4
    CALL = 5


_Native: TypeAlias = Launch | PluginCall | RoutineCall


class Scratch(NamedTuple):
    """Memory for kernels' arrays: `pitch` bytes for each thread. The array keeps it alive."""

    array: Array
    address: int
    pitch: int


class Commands:
    """The table of one layout."""

    def __init__(
        self,
        layout: Layout,
        code: Mapping[Kernel, Function],
        address_of: Callable[[Buffer], int],
        pool: Pool,
        scratch: Scratch,
        is_stepwise: bool,
    ) -> None:
        # For a profile, the run stops after each launch or call, at these positions.
        self.step_ends: dict[int, _Native] = {}
        self._is_stepwise = is_stepwise
        # What to do when the run stops at a position.
        self.host_calls: dict[int, HostCall] = {}
        # Where the table needs the address of a buffer that is not in an arena.
        self.slots: dict[Buffer, list[int]] = defaultdict(list)
        self._layout, self._code, self._address_of = layout, code, address_of
        self._threads, self._scratch = pool.threads, scratch
        self._words = [FIRST_COMMAND, pool.address, *[0] * (1 + MAX_DETAILS)]
        self._cost_of_loops = 0
        cost = self._steps(layout.plan.steps)
        # After a long computation, a pending Ctrl-C is raised before the commit and not after it.
        is_long = cost > INTERRUPT_COST and layout.plan.commit
        self._add(_Opcode.LEAVE if is_long else _Opcode.CHECK)
        self._steps(layout.plan.commit)
        self.finish = self._add(_Opcode.LEAVE)
        self.table = np.array(self._words, np.int64)
        self.address = int(self.table.ctypes.data)
        for buffer, positions in self.slots.items():
            if buffer.role is Role.FAILURE:
                self.table[positions] = self.address + 8 * FAILURE_RECORD.start

    def _add(self, opcode: _Opcode, *fields: int) -> int:
        position = len(self._words)
        self._words += [opcode, 2 + len(fields), *fields]
        return position

    def _steps(self, steps: Iterable[Step]) -> int:
        """Add the steps' commands, and return their cost."""
        cost = 0
        for step in steps:
            if isinstance(step, HostCall):
                self.host_calls[self._add(_Opcode.LEAVE)] = step
            elif isinstance(step, LoopStep):
                cost += self._repeat(step)
            elif isinstance(step, Launch):
                cost += self._launch(step)
            else:
                assert isinstance(step, PluginCall | RoutineCall)
                cost += self._call(step)
        return cost

    def _repeat(self, repeat: LoopStep) -> int:
        if isinstance(repeat.trips, Buffer):
            trips = 1 if repeat.is_branch else _UNKNOWN_TRIPS
            address = self._address_of(repeat.trips)
        else:
            trips, address = evaluate(repeat.trips, self._layout.symbols), 0
        self._add(_Opcode.BEGIN, 0)
        first = len(self._words)
        before = self._cost_of_loops
        cost = self._steps(repeat.steps) + _LAUNCH_COST
        # The loops inside it spend fuel for their own trips.
        fuel = min(cost - (self._cost_of_loops - before), INTERRUPT_COST)
        self._cost_of_loops = before + trips * cost
        self._words[first - 1] = self._add(_Opcode.END, 0, first, fuel, trips, address)
        return trips * cost

    def _launch(self, launch: Launch) -> int:
        kernel, sizes = launch.kernel, self._layout.size_arguments(launch)
        tasks, cost = kernel.task_count(sizes), kernel.cost.evaluated(sizes.__getitem__)
        most = _CHUNKS_PER_THREAD * self._threads if self._threads > 1 else 1
        chunks = max(min(tasks, cost // _SMALLEST_CHUNK_COST, most), 1)
        function, scratch = self._code[kernel].address, self._scratch
        fields = (function, tasks, chunks, scratch.address, scratch.pitch)
        self._add_with_buffers(_Opcode.LAUNCH, fields, launch, sizes)
        return cost + _LAUNCH_COST

    def _call(self, call: PluginCall | RoutineCall) -> int:
        layout = self._layout
        if isinstance(call, PluginCall):
            node = layout.node(call.node)
            function, check = layout.plugin_kernels[node].address, call.check
            sizes = [size for x in (*node.inputs, *node.outputs) for size in layout.sizes.shape(x)]
        else:
            function, check = routine(call.routine).address, 0
            sizes = [math.prod(evaluate(e, layout.symbols) for e in each) for each in call.sizes]
        self._add_with_buffers(_Opcode.CALL, (function, check, len(call.buffers)), call, sizes)
        return _CALL_COST + sum(byte_count(buffer, layout.symbols) for buffer in call.buffers)

    def _add_with_buffers(
        self, opcode: _Opcode, fields: Sequence[int], step: _Native, sizes: Sequence[int]
    ) -> None:
        self._add(opcode, *fields, *map(self._address_of, step.buffers), *sizes)
        first = len(self._words) - len(sizes) - len(step.buffers)
        for position, buffer in enumerate(step.buffers, start=first):
            if not self._words[position]:
                self.slots[buffer].append(position)
        if self._is_stepwise:
            self.step_ends[self._add(_Opcode.LEAVE)] = step
