"""An OpenCL device as a `Device`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import pyopencl as cl

from tensorplay.backends.device import Layout, Region, Runner
from tensorplay.backends.kernel_cache import KernelCache
from tensorplay.backends.opencl.discovery import choose_device, is_processor
from tensorplay.backends.opencl.render import render_program, uses_float64
from tensorplay.backends.opencl.runner import OpenClRunner, Queue, TimedRunner, driver_errors
from tensorplay.backends.profile import Recorder
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.kernels.target import Target
from tensorplay.compiler.steps import Buffer, Launch
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError

# A CPU's driver leaves scalar work-items scalar, so its kernels spell their vectors out.
VECTOR_TARGET = Target(
    32, 16, parallel_tasks=32, has_vector_maths=True, has_fused_multiply_add=True
)
WORK_ITEM_TARGET = Target(
    0, 0, parallel_tasks=4096, has_vector_maths=True, has_fused_multiply_add=True
)


class _Context(NamedTuple):
    context: Any
    kernel_cache: KernelCache[tuple[Any, str]]


class OpenClDevice:
    """One session's queue on a device."""

    borrows_from: int | None = None

    def __init__(self, name: str) -> None:
        device = self._device = choose_device(name)
        self.name = f"{name} ({device.name.strip()})"
        self.target = target_for(device)
        self.memory_bytes = device.global_mem_size
        self.largest_allocation = self.largest_arena = device.max_mem_alloc_size
        with driver_errors():
            self._context, self.kernel_cache = _context_of(device)
            self._queue = Queue(
                cl.CommandQueue(self._context), device, self.target.vector_bytes == 0
            )

    def allocate(self, byte_count: int) -> Any:
        with driver_errors():
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, byte_count)

    def write(self, region: Region, array: Array) -> None:
        with driver_errors():
            self._queue.write(region, array)

    def read(self, region: Region, array: Array) -> Array:
        with driver_errors():
            return self._queue.read(region, array)

    def render(self, kernels: Mapping[str, Kernel]) -> str:
        return render_program(kernels)

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        launches = [step for step in layout.schedule.all_steps() if isinstance(step, Launch)]
        for launch in launches:
            self._require_support(launch)
        with driver_errors():
            code = self.kernel_cache.get(launch.kernel for launch in launches)
            if record is None:
                return OpenClRunner(self._queue, layout, regions, code)
            timing = cl.CommandQueue(
                self._context, properties=cl.command_queue_properties.PROFILING_ENABLE
            )
            return TimedRunner(replace(self._queue, queue=timing), layout, regions, code, record)

    def _require_support(self, launch: Launch) -> None:
        if not self._device.double_fp_config and uses_float64(launch.kernel):
            where = f" (built at {launch.nodes[0].source})" if launch.nodes else ""
            raise DeviceError(
                f"{self.name} has no float64, which this run needs{where}; "
                "use float32 tensors, or device='cpu'"
            )
        needed = 8 * (2 * len(launch.buffers) + len(launch.sizes) + 2)
        if needed > self._device.max_parameter_size:
            raise DeviceError(
                f"a kernel needs {needed} bytes of arguments, and the limit of {self.name} is "
                f"{self._device.max_parameter_size}; use device='cpu'"
            )


def target_for(device: Any) -> Target:
    """The schedule that suits a device."""
    return VECTOR_TARGET if is_processor(device) else WORK_ITEM_TARGET


@cache
def _context_of(device: Any) -> _Context:
    context = cl.Context([device])
    return _Context(context, KernelCache(partial(_compile, context, device)))


def _compile(context: Any, device: Any, kernels: Sequence[Kernel]) -> list[tuple[Any, str]]:
    named = {f"kernel{number}": kernel for number, kernel in enumerate(kernels)}
    options = ["-cl-std=CL1.2", "-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        # pyopencl's own disk cache fails outright where its folder cannot be written.
        program = cl.Program(context, render_program(named)).build(options, cache_dir=False)
    return [(program, name) for name in named]
