"""An OpenCL device as a `Device`."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import pyopencl as cl

from tensorplay.backends.opencl.abilities import Abilities, abilities_of
from tensorplay.backends.opencl.discovery import choose_device
from tensorplay.backends.opencl.entries import render_program
from tensorplay.backends.opencl.programs import Built, Code, OpenClCompiler
from tensorplay.backends.opencl.queue import Queue, driver_errors
from tensorplay.backends.opencl.runner import OpenClRunner, TimedRunner
from tensorplay.backends.opencl.tuning import Tuner
from tensorplay.compiler.frontend.program import at_node
from tensorplay.compiler.kernel_ir.float64_bits import moving_bits
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.kernel_ir.narrowing import narrowed
from tensorplay.compiler.plan.memory import byte_count
from tensorplay.compiler.plan.steps import Buffer, Launch
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError
from tensorplay.runtime.device import Layout, Region, Runner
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
        self._tuner = _tuner_of(self._context, abilities)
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

    def render(self, layout: Layout, launches: Mapping[str, Launch]) -> str:
        kernels = {name: self._fitted(layout, each, each.kernel) for name, each in launches.items()}
        return render_program(kernels, self._abilities)

    def compile(self, layout: Layout, launches: Iterable[Launch]) -> Mapping[Launch, Built]:
        launches = list(launches)
        for kernel, launch in {launch.kernel: launch for launch in launches}.items():
            if (shortfall := self._abilities.shortfall(self._runnable(kernel))) is not None:
                error = DeviceError(f"{self.name} {shortfall}")
                nodes = list(map(layout.node, launch.fused))
                raise at_node(error, nodes[0]) if nodes else error
        with driver_errors():
            fastest = self._tuner.fastest
            chosen = {each: fastest(each.kernel, layout.size_arguments(each)) for each in launches}
            built = self._build(layout, chosen)
            # Planning again may change how sums round, so the tuner's choice must never lead there.
            misfits = [launch for launch, each in built.items() if each.misfit(self._abilities)]
            if misfits:
                built |= self._build(layout, {launch: launch.kernel for launch in misfits})
            for each in built.values():
                if (misfit := each.misfit(self._abilities)) is not None:
                    raise misfit
            return built

    def _build(self, layout: Layout, chosen: Mapping[Launch, Kernel]) -> dict[Launch, Built]:
        kernels = {launch: self._fitted(layout, launch, each) for launch, each in chosen.items()}
        code = self.kernel_cache.get(kernels.values())
        return {launch: Built(kernel, code[kernel]) for launch, kernel in kernels.items()}

    def _fitted(self, layout: Layout, launch: Launch, kernel: Kernel) -> Kernel:
        """The kernel in the types that suit the device and the launch's sizes."""
        kernel = self._runnable(kernel)
        if self._abilities.is_processor:  # There a 32-bit index only adds an instruction.
            return kernel
        lengths = [byte_count(b, layout.symbols) // b.dtype.itemsize for b in launch.buffers]
        return narrowed(kernel, layout.size_arguments(launch), lengths)

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        built = self.compile(layout, layout.plan.launches())
        with driver_errors():
            if record is None:
                return OpenClRunner(self._queue, layout, regions, built)
            timing = Queue(self._context, self._abilities, is_timed=True)
            return TimedRunner(timing, layout, regions, built, record)

    def _runnable(self, kernel: Kernel) -> Kernel:
        return kernel if self._abilities.has_float64 else moving_bits(kernel)


@cache
def _context_of(device: Any) -> Any:
    return cl.Context([device])


@cache
def _cache_of(context: Any, abilities: Abilities) -> KernelCache[Code]:
    return KernelCache(OpenClCompiler(context, abilities))


@cache
def _tuner_of(context: Any, abilities: Abilities) -> Tuner:
    return Tuner(OpenClCompiler(context, abilities), _cache_of(context, abilities))
