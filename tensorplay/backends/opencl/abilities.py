"""What an OpenCL device can do, the schedule that follows from it, and what a kernel needs."""

from dataclasses import dataclass
from typing import Any

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from tensorplay.backends.opencl.screening import kind_of
from tensorplay.compiler.kernel_ir.instructions import Compute, Kernel, Load, each_statement
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.runtime.machine import within_memory_quota

# Most GPUs give this much. More would leave fewer work-groups running at once on a compute unit.
_LARGEST_GROUP, _LOCAL_BYTES = 256, 32 * 1024


@dataclass(frozen=True)
class Abilities:
    """A device's properties. Nothing else asks the driver for them, so tests can change them."""

    is_processor: bool
    has_float64: bool
    # Whether float32 has a fused multiply-add in hardware. Without one, `fma` is very slow.
    has_fma: bool
    rounds_division: bool
    # Whether the driver keeps built programs on disk by itself.
    caches_programs: bool
    compute_units: int
    vector_bytes: int
    largest_work_group: int
    local_bytes: int
    argument_bytes: int
    memory_bytes: int
    largest_buffer: int

    @property
    def target(self) -> Target:
        """The schedule that suits the device."""
        if self.is_processor:
            # A CPU's driver leaves scalar work-items scalar, so its kernels spell vectors out.
            width = min(max(self.vector_bytes, 16), 32)
            return Target(
                width,
                16,
                32,
                has_vector_maths=False,
                has_fused_multiply_add=False,
                has_float64=self.has_float64,
            )
        return Target(
            vector_bytes=0,
            vector_registers=0,
            parallel_tasks=2**15,
            has_vector_maths=True,
            has_fused_multiply_add=self.has_fma,
            largest_work_group=min(self.largest_work_group, _LARGEST_GROUP),
            local_bytes=min(self.local_bytes, _LOCAL_BYTES),
            has_float64=self.has_float64,
        )

    def scratch_bytes(self, kernel: Kernel) -> int:
        """The global memory that each work-item needs for its arrays.

        A CPU's driver would put private arrays on the stacks of its threads, which may be small.
        """
        return kernel.scratch_offsets[-1] if self.is_processor else 0

    def buffer_count(self, kernel: Kernel) -> int:
        """How many buffers a launch passes: the kernel's own, and last any scratch."""
        return len(kernel.buffers) + bool(self.scratch_bytes(kernel))

    def shortfall(self, kernel: Kernel) -> str | None:
        """What the device lacks to run a kernel, if anything."""
        if not self.has_float64 and uses_float64(kernel):
            return "has no float64, which this run needs; use float32 tensors, or device='cpu'"
        arguments = argument_bytes(self.buffer_count(kernel), len(kernel.sizes))
        for what, needed, limit in (
            ("arguments", arguments, self.argument_bytes),
            ("local memory", _local_bytes(kernel), self.local_bytes),
        ):
            if needed > limit:
                return (
                    f"has a limit of {limit:,} bytes of {what}, and a kernel needs {needed:,}; "
                    "use device='cpu'"
                )
        return None


def abilities_of(device: Any) -> Abilities:
    """What the driver says of a pyopencl device."""
    exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    memory, is_processor = device.global_mem_size, kind_of(device) == "CPU"
    return Abilities(
        is_processor=is_processor,
        has_float64="cl_khr_fp64" in device.extensions.split(),
        has_fma=bool(device.single_fp_config & cl.device_fp_config.FMA),
        rounds_division=bool(device.single_fp_config & exact),
        caches_programs=bool(has_src_build_cache(device)),
        compute_units=device.max_compute_units,
        vector_bytes=4 * device.native_vector_width_float,
        largest_work_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        argument_bytes=device.max_parameter_size,
        memory_bytes=within_memory_quota(memory) if is_processor else memory,
        largest_buffer=device.max_mem_alloc_size,
    )


def uses_float64(kernel: Kernel) -> bool:
    """Whether the kernel needs double precision."""
    statements = each_statement(kernel.body)
    results = (each.result for each in statements if isinstance(each, Compute | Load))
    return FLOAT64 in kernel.buffers or any(result.dtype == FLOAT64 for result in results)


def argument_bytes(buffer_count: int, size_count: int) -> int:
    """The size of an entry's arguments."""
    return 8 * (2 * buffer_count + size_count + 5)


def _local_bytes(kernel: Kernel) -> int:
    """The size of the arrays that its work-items share."""
    return sum(length * dtype.itemsize for length, dtype in kernel.arrays) * (kernel.work_group > 1)
