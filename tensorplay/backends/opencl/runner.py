"""Enqueueing a schedule. Arguments are bound once, and only feeds and fetches cross the bus."""

import operator
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from tensorplay.backends.device import Layout, Region
from tensorplay.backends.opencl.discovery import require_same_process
from tensorplay.backends.profile import Recorder
from tensorplay.compiler.kernels.indexing import FAILURE
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.memory import evaluate
from tensorplay.compiler.steps import Buffer, HostCall, Launch, Role, Step
from tensorplay.compiler.symbols import Extent
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError, OutOfMemoryError
from tensorplay.graph.tensor import Tensor

_WORK_GROUP = 64
_WORK_ITEMS_PER_CORE = 8
# Waiting now and then bounds the queue, and lets a failed check end a long loop.
_TRIPS_BETWEEN_WAITS = 128


@contextmanager
def driver_errors() -> Iterator[None]:
    """Raise a driver's errors as ours."""
    require_same_process()
    try:
        yield
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"the OpenCL device is out of memory: {error}") from error
    except cl.Error as error:
        raise DeviceError(f"the OpenCL driver failed: {error}") from error


@dataclass(frozen=True)
class Queue:
    """An in-order command queue."""

    queue: Any
    device: Any
    # Whether each task is a work-item of its own, as on a GPU.
    has_small_tasks: bool

    def write(self, region: Region, array: Array) -> None:
        """Copy an array to the device."""
        if array.size:
            source = np.ascontiguousarray(array)
            cl.enqueue_copy(self.queue, region.memory, source, dst_offset=region.offset)

    def read(self, region: Region, array: Array) -> Array:
        """Fill `array` from the device, after all that was enqueued."""
        if array.size:
            # Only waiting on the event reports a kernel that failed.
            cl.enqueue_copy(self.queue, array, region.memory, src_offset=region.offset).wait()
        return array

    def launcher(self, kernel: Any, arguments: Sequence[Any], tasks: int) -> Callable[[], Any]:
        """Bind a kernel's arguments, and return what enqueues it.

        The work-group size never follows the task count, since drivers compile again for each.
        """
        group, share = 1, -(-tasks // (_WORK_ITEMS_PER_CORE * self.device.max_compute_units))
        if self.has_small_tasks:
            largest = kernel.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device
            )
            group, share = min(_WORK_GROUP, largest), 1
        for position, argument in enumerate([*arguments, tasks, share]):
            kernel.set_arg(position, np.int64(argument) if isinstance(argument, int) else argument)
        items = -(-tasks // (share * group)) * group
        return partial(cl.enqueue_nd_range_kernel, self.queue, kernel, (items,), (group,))


class OpenClRunner:
    """Runs one layout."""

    def __init__(
        self,
        queue: Queue,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        code: Mapping[Kernel, tuple[Any, str]],
    ) -> None:
        self._queue, self._layout, self._code = queue, layout, code
        self._record = np.zeros(FAILURE.shape, FAILURE.dtype)  # type: ignore[type-var]
        self._failure = Region(
            cl.Buffer(queue.queue.context, cl.mem_flags.READ_WRITE, self._record.nbytes)
        )
        self._regions = regions
        self._feeds = [buffer for buffer in layout.byte_counts if buffer.role is Role.FEED]
        self._steps = list(map(self._action, layout.schedule.steps))
        self._commit = list(map(self._action, layout.schedule.commit))

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        schedule = self._layout.schedule
        with driver_errors():
            for buffer in self._feeds:
                self._queue.write(self._regions[buffer], feeds[buffer.key])
            if schedule.checks:
                self._queue.write(self._failure, np.zeros_like(self._record))
            for action in self._steps:
                action()
            self._wait()
            # No bytecode runs between these launches, so Ctrl-C cannot leave half a commit.
            deque(map(operator.call, self._commit), maxlen=0)
            results = list(map(self._read, schedule.results, self._layout.program.fetches))
            self._queue.queue.finish()
        return results

    def _action(self, step: Step) -> Callable[[], Any]:
        if isinstance(step, Launch):
            return self._launcher(step)
        if isinstance(step, HostCall):
            return partial(self._call_host, step)
        return partial(self._repeat, step.trips, list(map(self._action, step.steps)))

    def _launcher(self, launch: Launch) -> Callable[[], Any]:
        regions = [
            self._failure if b.role is Role.FAILURE else self._regions[b] for b in launch.buffers
        ]
        sizes = self._layout.size_arguments(launch)
        arguments = [*(field for region in regions for field in region), *sizes]
        kernel = cl.Kernel(*self._code[launch.kernel])
        return self._queue.launcher(kernel, arguments, launch.kernel.task_count(sizes))

    def _repeat(self, trips: Extent | Buffer, actions: Sequence[Callable[[], Any]]) -> None:
        done = 0
        while done < (count := self._count(trips)):
            for trip in range(done + 1, count + 1):
                for action in actions:
                    action()
                if trip % _TRIPS_BETWEEN_WAITS == 0:
                    self._wait()
            done = count

    def _count(self, trips: Extent | Buffer) -> int:
        if isinstance(trips, Buffer):
            return int(self._queue.read(self._regions[trips], np.empty((), trips.dtype)))
        return evaluate(trips, self._layout.symbols)

    def _call_host(self, call: HostCall) -> None:
        self._wait()
        self._layout.call_host(
            call,
            self._read,
            lambda buffer, _, array: self._queue.write(self._regions[buffer], array),
        )

    def _read(self, buffer: Buffer, tensor: Tensor) -> Array:
        array = np.empty(self._layout.sizes.shape(tensor), tensor.dtype)
        return self._queue.read(self._regions[buffer], array)

    def _wait(self) -> None:
        """Finish what is enqueued, and raise if a check has failed."""
        if not self._layout.schedule.checks:
            self._queue.queue.finish()
        elif self._queue.read(self._failure, self._record)[0]:
            raise self._layout.failure(self._record.tolist())


class TimedRunner(OpenClRunner):
    """Waits for each step, and records it. A kernel's length is by the device's own clock."""

    def __init__(
        self,
        queue: Queue,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        code: Mapping[Kernel, tuple[Any, str]],
        record: Recorder,
    ) -> None:
        self._tell = record
        super().__init__(queue, layout, regions, code)

    def _launcher(self, launch: Launch) -> Callable[[], Any]:
        enqueue = super()._launcher(launch)

        def timed() -> None:
            start, event = time.perf_counter(), enqueue()
            event.wait()
            self._tell(launch, start, (event.profile.end - event.profile.start) * 1e-9)

        return timed

    def _call_host(self, call: HostCall) -> None:
        start = time.perf_counter()
        super()._call_host(call)
        self._tell(call, start, time.perf_counter() - start)
