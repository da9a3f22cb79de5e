"""The CPU as a `Device`."""

import ctypes
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.backends.cpu import commands
from tensorplay.backends.cpu.compiler import CpuCompiler
from tensorplay.backends.cpu.jit import Function, host_target
from tensorplay.backends.cpu.runtime import Pool, pool_for, runtime
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.memory import ALIGNMENT
from tensorplay.compiler.plan.steps import Buffer, HostCall, Launch, Role
from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.errors import OutOfMemoryError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.needs import value_inputs
from tensorplay.runtime.device import Layout, Region, Runner
from tensorplay.runtime.kernel_cache import KernelCache
from tensorplay.runtime.machine import available_threads, within_memory_quota
from tensorplay.runtime.profile import Recorder

_FAILURE = commands.FAILURE_RECORD.start
_copy = np.ndarray.copy


class _Memory(NamedTuple):
    array: Array
    address: int


kernel_cache = KernelCache(CpuCompiler())


class CpuDevice:
    """This process's processors and memory."""

    name = "cpu"
    # Below this, copying costs less than finding an array's address.
    borrows_from: int | None = 32 * 1024

    def __init__(self, threads: int | None) -> None:
        self.threads = threads or available_threads()
        self.target = host_target()
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.memory_bytes = within_memory_quota(installed)
        self.largest_allocation = self.largest_arena = self.memory_bytes
        self._scratch = commands.Scratch(np.empty(0), 0, 0)

    def allocate(self, byte_count: int) -> _Memory:
        padded = _empty((byte_count + ALIGNMENT,), np.dtype("uint8"))
        array = padded[-padded.ctypes.data % ALIGNMENT :][:byte_count]
        return _Memory(array, array.ctypes.data)

    def write(self, region: Region, array: Array) -> None:
        _view(region, array.shape, array.dtype)[...] = array

    def read(self, region: Region, array: Array) -> Array:
        array[...] = _view(region, array.shape, array.dtype)
        return array

    def render(self, layout: Layout, launches: Mapping[str, Launch]) -> str:
        from tensorplay.backends.cpu.render import render_module  # Cached code never needs it.

        return render_module({name: launch.kernel for name, launch in launches.items()})

    def compile(self, layout: Layout, launches: Iterable[Launch]) -> Mapping[Kernel, Function]:
        return kernel_cache.get(launch.kernel for launch in launches)

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        code = self.compile(layout, layout.plan.launches())
        pool = pool_for(self.threads)
        return _Runner(layout, regions, code, pool, self._scratch_for(code), record).run

    def _scratch_for(self, kernels: Iterable[Kernel]) -> commands.Scratch:
        """A session's runs take turns, so they share the largest that any has needed."""
        pitch = max((kernel.scratch_offsets[-1] for kernel in kernels), default=0)
        if pitch > self._scratch.pitch:
            self._scratch = commands.Scratch(*self.allocate(pitch * self.threads), pitch)
        return self._scratch


class _Runner:
    def __init__(
        self,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        code: Mapping[Kernel, Function],
        pool: Pool,
        scratch: commands.Scratch,
        record: Recorder | None,
    ) -> None:
        def address_of(buffer: Buffer) -> int:
            region = regions.get(buffer)
            return 0 if region is None else int(region.memory.address + region.offset)

        program, plan = layout.program, layout.plan
        self._code = code
        self._layout, self._regions, self._record = layout, regions, record
        self._run = runtime().run if record is None else self._run_timed
        self._commands = commands.Commands(
            layout, self._code, address_of, pool, scratch, record is not None
        )
        self._address, self._finish = self._commands.address, self._commands.finish
        # Single words are read and written faster this way than through NumPy.
        self._words = self._commands.table.data
        feeds = layout.feed_buffers().items()
        self._copied_feeds = [
            (position, self._array(buffer, program.feeds[position], {}))
            for buffer, position in feeds
            if buffer not in layout.borrowed
        ]
        self._borrowed_feeds = [pair for pair in feeds if pair[0] in layout.borrowed]
        # For each fetch: a view to copy, or else None where the array is this run's own.
        self._results = [
            (buffer, fetch, None if buffer in layout.borrowed else self._array(buffer, fetch, {}))
            for buffer, fetch in zip(plan.results, program.fetches, strict=True)
        ]
        self._views = [view for _, _, view in self._results if view is not None]
        self._copies_all = len(self._views) == len(self._results)
        # The borrowed buffers that are made anew in each run, and the one fetch that gets each.
        self._new_results = {
            buffer: position
            for position, (buffer, _, view) in enumerate(self._results)
            if view is None and buffer.role is Role.TEMPORARY
        }
        self._new_arrays = [
            (buffer, layout.sizes.shape(program.fetches[position]), program.fetches[position].dtype)
            for buffer, position in self._new_results.items()
        ]

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        for position, view in self._copied_feeds:
            view[...] = feeds[position]
        borrowed = self._borrow(feeds) if self._layout.borrowed else {}
        self._words[0], self._words[_FAILURE] = commands.FIRST_COMMAND, 0
        if (stop := self._run(self._address, commands.INTERRUPT_COST)) != self._finish:
            self._resume(stop, borrowed)
        if self._copies_all:
            return [*map(_copy, self._views)]
        return [
            self._hand_over(position, borrowed) if view is None else view.copy()
            for position, (_, _, view) in enumerate(self._results)
        ]

    def _borrow(self, feeds: Sequence[Array]) -> dict[Buffer, Array]:
        """The arrays that kernels use in place in this run, with their addresses in the table."""
        arrays = {buffer: _plain(feeds[position]) for buffer, position in self._borrowed_feeds}
        for buffer, shape, dtype in self._new_arrays:
            arrays[buffer] = _empty(shape, dtype)
        for buffer, array in arrays.items():
            address = _address(array)
            for slot in self._commands.slots[buffer]:
                self._words[slot] = address
        return arrays

    def _resume(self, stop: int, borrowed: Mapping[Buffer, Array]) -> None:
        """Go on with a run that has stopped for a host call, a failed check, or Ctrl-C's sake."""
        while stop != self._finish:
            if self._words[_FAILURE]:
                raise self._layout.failure(self._words[commands.FAILURE_RECORD].tolist())
            if stop in self._commands.host_calls:
                self._call_host(self._commands.host_calls[stop], borrowed)
            stop = self._run(self._address, commands.INTERRUPT_COST)

    def _call_host(self, call: HostCall, borrowed: Mapping[Buffer, Array]) -> None:
        start = time.perf_counter()
        pairs = zip(call.inputs, value_inputs(self._layout.node(call.node)), strict=True)
        inputs = [self._array(buffer, tensor, borrowed) for buffer, tensor in pairs]
        for buffer, array in self._layout.call_host(call, inputs):
            self._view(buffer, array.shape, array.dtype, borrowed)[...] = array
        if self._record is not None:
            self._record(call, start, time.perf_counter() - start)

    def _run_timed(self, table: int, budget: int) -> int:
        run, start = runtime().run, time.perf_counter()
        stop, end = run(table, budget), time.perf_counter()
        if self._record is not None and stop in self._commands.step_ends:
            self._record(self._commands.step_ends[stop], start, end - start)
        return stop

    def _hand_over(self, position: int, borrowed: Mapping[Buffer, Array]) -> Array:
        """A borrowed buffer as a result: the new array itself for one fetch, and else a copy."""
        buffer, fetch, _ = self._results[position]
        if self._new_results.get(buffer) == position:
            return borrowed[buffer]
        return self._array(buffer, fetch, borrowed).copy()

    def _array(self, buffer: Buffer, tensor: Tensor, borrowed: Mapping[Buffer, Array]) -> Array:
        return self._view(buffer, self._layout.sizes.shape(tensor), tensor.dtype, borrowed)

    def _view(
        self, buffer: Buffer, shape: tuple[int, ...], dtype: DType, borrowed: Mapping[Buffer, Array]
    ) -> Array:
        if buffer in borrowed:
            return borrowed[buffer].reshape(-1).view(dtype).reshape(shape)
        return _view(self._regions[buffer], shape, dtype)


def _plain(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _address(array: Array) -> int:
    # The first way is several times as quick, but takes only writable arrays of NumPy's types.
    if array.flags.writeable and array.dtype.kind != "V":
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return int(array.ctypes.data)


def _view(region: Region, shape: tuple[int, ...], dtype: DType) -> Array:
    return np.ndarray(shape, dtype, region.memory.array, region.offset)


def _empty(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(f"the system has no memory left: {error}") from None
