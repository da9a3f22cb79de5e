"""A session's command queue."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from tensorplay.backends.opencl.abilities import Abilities
from tensorplay.backends.opencl.discovery import require_same_process
from tensorplay.backends.opencl.programs import Code, Limits
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError, OutOfMemoryError
from tensorplay.runtime.device import Region
from tensorplay.runtime.native_calls import delaying_exit, stop_if_exiting

_WORK_ITEMS_PER_CORE = 8
# AMD refuses a launch of 2**32 work-items, and other drivers number them with an int.
_MOST_WORK_ITEMS = 2**30


def task_ranges(kernel: Kernel, sizes: Sequence[int]) -> list[range]:
    """A kernel's tasks, cut into as few launches as every driver accepts."""
    tasks, most = range(kernel.task_count(sizes)), _MOST_WORK_ITEMS // kernel.work_group
    return [tasks[first : first + most] for first in tasks[::most]]


@contextmanager
def driver_errors() -> Iterator[None]:
    """Raise a driver's errors as ours. Every call of a driver is inside this."""
    require_same_process()
    try:
        with delaying_exit():
            yield
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"the OpenCL device is out of memory: {error}") from error
    except cl.Error as error:
        if "OUT_OF_HOST_MEMORY" in str(error):  # Errors that pyopencl makes itself have no `code`.
            raise OutOfMemoryError(f"the system has no memory left: {error}") from error
        raise DeviceError(f"the OpenCL driver failed: {error}") from error


class Queue:
    """Commands run in order, and only `wait` waits for them."""

    def __init__(self, context: Any, abilities: Abilities, is_timed: bool = False) -> None:
        properties = cl.command_queue_properties.PROFILING_ENABLE if is_timed else 0
        self.context, self._abilities = context, abilities
        self.native = cl.CommandQueue(context, properties=properties)
        # The copies under way. Each event keeps its array alive, and would wait if it were dropped.
        self._copies: list[Any] = []
        self._scratch: cl.Buffer | None = None

    def write(self, region: Region, array: Array) -> None:
        """Start copying an array to the device. It must not change before the next wait."""
        if array.size:
            self._copy(region.memory, np.ascontiguousarray(array), dst_offset=region.offset)

    def read(self, region: Region, array: Array) -> Array:
        """Start filling `array` from the device. It is whole after the next wait."""
        if array.size:
            self._copy(array, region.memory, src_offset=region.offset)
        return array

    def wait(self) -> None:
        """Finish all that was enqueued. Only waiting on an event reports a kernel that failed."""
        copies, self._copies = self._copies, []
        cl.wait_for_events([*copies, cl.enqueue_marker(self.native)])
        stop_if_exiting()

    def launcher(
        self,
        kernel: Kernel,
        code: Code,
        failure: Region,
        regions: Sequence[Region],
        sizes: Sequence[int],
        own: range,
    ) -> Callable[[], Any]:
        """Bind a kernel's arguments, and return what enqueues one of its `task_ranges`."""
        tasks = len(own)
        work_group, share, items = kernel.work_group, 1, tasks * kernel.work_group
        if self._abilities.is_processor:
            # Each work-item has scratch of its own, and a core's should stay in its cache.
            scratch = self._abilities.scratch_bytes(kernel)
            most = self._abilities.compute_units * (1 if scratch else _WORK_ITEMS_PER_CORE)
            share = -(-tasks // most)
            items = -(-tasks // share)
            regions = [*regions, self._scratch_of(scratch * items)] if scratch else regions
        elif work_group == 1:
            work_group = self._work_group_for(code.limits(), tasks)
            items = -(-tasks // work_group) * work_group
        arguments = code.entry.arguments(failure.memory, regions, sizes, own, share)
        bound = code.take()
        # In all but the newest pyopencl, `set_arg` refuses None, which is a null buffer.
        bound.set_args(*(np.int64(each) if isinstance(each, int) else each for each in arguments))
        enqueue = partial(cl.enqueue_nd_range_kernel, self.native, bound, (items,), (work_group,))
        # The finaliser also keeps the regions alive, which a kernel's arguments do not.
        weakref.finalize(enqueue, lambda _: code.idle.append(bound), regions).atexit = False
        return enqueue

    def _work_group_for(self, limits: Limits, items: int) -> int:
        """The size of the groups of work-items that share nothing.

        A small launch gets small groups, so that they spread over the compute units. There are only
        these two sizes, since some drivers compile again for each.
        """
        most = min(limits.largest_work_group, self._abilities.target.largest_work_group)
        smallest = min(max(limits.preferred_multiple, 1), most)
        is_small = items < most * self._abilities.compute_units
        return smallest if is_small else most - most % smallest

    def _scratch_of(self, byte_count: int) -> Region:
        """Launches run in order, so they share the largest that any has needed."""
        if self._scratch is None or self._scratch.size < byte_count:
            self._scratch = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, byte_count)
        return Region(self._scratch)

    def _copy(self, destination: Any, source: Any, **offset: int) -> None:
        event = cl.enqueue_copy(self.native, destination, source, is_blocking=False, **offset)
        self._copies.append(event)
