"""An OpenCL device as a `Device`."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import pyopencl as cl

from tensorplay.backends.opencl.abilities import Abilities, abilities_of
from tensorplay.backends.opencl.discovery import choose_device
from tensorplay.backends.opencl.entries import render_program
from tensorplay.backends.opencl.programs import Code, OpenClCompiler
from tensorplay.backends.opencl.queue import Queue, driver_errors
from tensorplay.backends.opencl.runner import OpenClRunner, TimedRunner
from tensorplay.compiler.frontend.program import at_node
from tensorplay.compiler.kernel_ir.float64_bits import moving_bits
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.steps import Buffer, Launch
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError
from tensorplay.runtime.device import Layout, Region, Runner, WorkGroupError
from tensorplay.runtime.kernel_cache import KernelCache
from tensorplay.runtime.profile import Recorder


class OpenClDevice:
    """One session's queue on a device."""

    borrows_from: int | None = None

    def __init__(self, name: str) -> None:
        device = choose_device(name)
        with driver_errors():
            self._abilities = abilities = abilities_of(device)
            self._context = _context_of(device)
            self._queue = Queue(self._context, abilities)
        self.kernel_cache = _cache_of(self._context, abilities)
        self.name = f"{name} ({device.name.strip()})"
        self.target = abilities.target
        self.memory_bytes = abilities.memory_bytes
        self.largest_allocation = self.largest_arena = abilities.largest_buffer

    def allocate(self, byte_count: int) -> Any:
        # PoCL otherwise allocates at the first use, and crashes if memory has run out by then.
        at_once = cl.mem_flags.ALLOC_HOST_PTR if self._abilities.is_processor else 0
        with driver_errors():
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE | at_once, byte_count)

    def write(self, region: Region, array: Array) -> None:
        with driver_errors():
            self._queue.write(region, array)
            self._queue.wait()

    def read(self, region: Region, array: Array) -> Array:
        with driver_errors():
            self._queue.read(region, array)
            self._queue.wait()
        return array

    def render(self, kernels: Mapping[str, Kernel]) -> str:
        runnable = {name: self._runnable(kernel) for name, kernel in kernels.items()}
        return render_program(runnable, self._abilities)

    def compile(self, layout: Layout, launches: Iterable[Launch]) -> Mapping[Kernel, Code]:
        by_kernel = {launch.kernel: launch for launch in launches}
        for kernel, launch in by_kernel.items():
            if (shortfall := self._abilities.shortfall(self._runnable(kernel))) is not None:
                error = DeviceError(f"{self.name} {shortfall}")
                nodes = list(map(layout.node, launch.fused))
                raise at_node(error, nodes[0]) if nodes else error
        with driver_errors():
            code = self._code_of(by_kernel)
            for kernel in by_kernel:
                if (misfit := self._misfit(kernel, code[kernel])) is not None:
                    raise misfit
            return code

    def _misfit(self, kernel: Kernel, code: Code) -> WorkGroupError | None:
        """Why a compiled kernel cannot be launched in the work-groups that it was written for."""
        if kernel.work_group == 1:
            return None
        largest, _, local_bytes = code.limits()
        if kernel.work_group > largest:
            problem = f"work-groups of {kernel.work_group}, and its limit is {largest}"
        elif local_bytes > (limit := self._abilities.local_bytes):
            problem = f"{local_bytes:,} bytes of local memory, and the limit is {limit:,}"
        else:
            return None
        message = f"on {self.name} a compiled kernel needs {problem}; use device='cpu'"
        return WorkGroupError(message, kernel.work_group, min(largest, kernel.work_group // 2))

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        code = self.compile(layout, layout.plan.launches())
        with driver_errors():
            if record is None:
                return OpenClRunner(self._queue, layout, regions, code)
            timing = Queue(self._context, self._abilities, is_timed=True)
            return TimedRunner(timing, layout, regions, code, record)

    def _runnable(self, kernel: Kernel) -> Kernel:
        return kernel if self._abilities.has_float64 else moving_bits(kernel)

    def _code_of(self, kernels: Iterable[Kernel]) -> dict[Kernel, Code]:
        runnable = {kernel: self._runnable(kernel) for kernel in kernels}
        code = self.kernel_cache.get(runnable.values())
        return {kernel: code[own] for kernel, own in runnable.items()}


@cache
def _context_of(device: Any) -> Any:
    return cl.Context([device])


@cache
def _cache_of(context: Any, abilities: Abilities) -> KernelCache[Code]:
    return KernelCache(OpenClCompiler(context, abilities))
