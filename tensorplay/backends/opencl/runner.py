"""Enqueueing a plan. Arguments are bound once, and only feeds and fetches cross the bus."""

import operator
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from tensorplay.backends.opencl.plugins import plugin_launcher
from tensorplay.backends.opencl.programs import Built
from tensorplay.backends.opencl.queue import Queue, driver_errors, task_ranges
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.plan.memory import evaluate
from tensorplay.compiler.plan.steps import (
    Buffer,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    Role,
    Step,
)
from tensorplay.graph.dtypes import Array
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.ops import MAX_DETAILS
from tensorplay.runtime.device import Layout, Region
from tensorplay.runtime.native_calls import delaying_exit
from tensorplay.runtime.profile import Recorder

# Waiting now and then bounds the queue, and lets a failed check end a long loop.
_TRIPS_BETWEEN_WAITS = 128
# Beside a run of this many seconds, a second wait costs nothing.
_LONG_RUN = 0.1


class OpenClRunner:
    """Runs one layout.

    A run waits once, at its end. A first run, where a driver may find that memory is short, and a
    long one, which Ctrl-C may end, also wait before they commit.
    """

    def __init__(
        self,
        queue: Queue,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        built: Mapping[Launch, Built],
    ) -> None:
        self._queue, self._layout, self._built, self._regions = queue, layout, built, regions
        self._record = np.zeros(1 + MAX_DETAILS, np.int64)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self._failure = Region(cl.Buffer(queue.context, flags, hostbuf=self._record))
        self._feeds = layout.feed_buffers()
        self._calls_plugins = any(isinstance(s, PluginCall) for s in layout.plan.all_steps())
        # Whether a check has been enqueued since the last wait. Only plugins' kernels ask.
        self._may_have_failed = False
        self._steps = list(self._actions(layout.plan.steps))
        self._commit = list(self._actions(layout.plan.commit))
        self._ended_well, self._is_quick = True, False

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        with driver_errors():
            start = time.perf_counter()
            try:
                results = self._run(feeds)
            except BaseException:
                self._ended_well = False
                with suppress(cl.Error):
                    self._queue.wait()  # The caller's arrays may still be being read.
                raise
            self._ended_well, self._is_quick = True, time.perf_counter() - start < _LONG_RUN
            return results

    def _run(self, feeds: Sequence[Array]) -> list[Array]:
        if not self._ended_well:
            self._queue.write(self._failure, np.zeros_like(self._record))
        for buffer, position in self._feeds.items():
            self._queue.write(self._regions[buffer], feeds[position])
        for action in self._steps:
            action()
        if self._commit and not self._is_quick:
            self._wait()
        # No bytecode runs between these launches, so Ctrl-C cannot leave half a commit.
        deque(map(operator.call, self._commit), maxlen=0)
        results = list(map(self._read, self._layout.plan.results, self._layout.program.fetches))
        self._wait()
        return results

    def _actions(self, steps: Sequence[Step]) -> Iterator[Callable[[], Any]]:
        for step in steps:
            if isinstance(step, Launch):
                ranges = task_ranges(self._built[step].kernel, self._layout.size_arguments(step))
                yield from (self._action(step, tasks) for tasks in ranges)
            else:
                yield self._action(step)

    def _action(self, step: Step, tasks: range = range(0)) -> Callable[[], Any]:
        # In a cycle, a dropped runner would keep its device memory until Python collects it.
        runner = weakref.proxy(self)
        if isinstance(step, Launch):
            launch = self._launcher(step, tasks)
            is_noted = self._calls_plugins and any(b.role is Role.FAILURE for b in step.buffers)
            return (lambda: runner._check(launch)) if is_noted else launch
        if isinstance(step, PluginCall):
            regions = [self._regions[buffer] for buffer in step.buffers]
            enqueue = plugin_launcher(self._queue, self._layout, step, regions)
            return lambda: runner._call_plugin(step, enqueue)
        if isinstance(step, HostCall):
            return lambda: runner._call_host(step)
        assert isinstance(step, LoopStep)
        actions = list(self._actions(step.steps))
        return lambda: runner._repeat(step.trips, actions)

    def _launcher(self, launch: Launch, tasks: range) -> Callable[[], Any]:
        regions = [
            self._failure if b.role is Role.FAILURE else self._regions[b] for b in launch.buffers
        ]
        (kernel, code), sizes = self._built[launch], self._layout.size_arguments(launch)
        return self._queue.launcher(kernel, code, self._failure, regions, sizes, tasks)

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
        if not isinstance(trips, Buffer):
            return evaluate(trips, self._layout.symbols)
        count = self._queue.read(self._regions[trips], np.empty((), trips.dtype))
        self._wait()
        return int(count)

    def _check(self, launch: Callable[[], object]) -> None:
        launch()
        self._may_have_failed = True

    def _call_plugin(self, call: PluginCall, enqueue: Callable[[], None]) -> None:
        # Our kernels stop after a failed check, and a plugin's would not.
        if self._may_have_failed:
            self._wait()
        enqueue()

    def _call_host(self, call: HostCall) -> None:
        inputs = list(map(self._read, call.inputs, value_inputs(self._layout.node(call.node))))
        self._wait()
        with delaying_exit(False):  # A user's function may never return.
            outputs = self._layout.call_host(call, inputs)
        for buffer, array in outputs:
            self._queue.write(self._regions[buffer], array)
        self._queue.wait()  # A user's function may reuse the arrays that it returned.

    def _read(self, buffer: Buffer, tensor: Tensor) -> Array:
        array = np.empty(self._layout.sizes.shape(tensor), tensor.dtype)
        return self._queue.read(self._regions[buffer], array)

    def _wait(self) -> None:
        """Finish what is enqueued, and raise if a check has failed."""
        if self._layout.plan.checks:
            self._queue.read(self._failure, self._record)
        self._queue.wait()
        self._may_have_failed = False
        if self._record[0]:
            raise self._layout.failure(self._record.tolist())


class TimedRunner(OpenClRunner):
    """Waits for each step, and records it. A kernel's length is by the device's own clock."""

    def __init__(
        self,
        queue: Queue,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        built: Mapping[Launch, Built],
        record: Recorder,
    ) -> None:
        self._tell = record
        super().__init__(queue, layout, regions, built)

    def _launcher(self, launch: Launch, tasks: range) -> Callable[[], Any]:
        enqueue, tell = super()._launcher(launch, tasks), self._tell

        def timed() -> None:
            start, event = time.perf_counter(), enqueue()
            event.wait()
            tell(launch, start, (event.profile.end - event.profile.start) * 1e-9)

        return timed

    def _call_host(self, call: HostCall) -> None:
        start = time.perf_counter()
        super()._call_host(call)
        self._tell(call, start, time.perf_counter() - start)

    def _call_plugin(self, call: PluginCall, enqueue: Callable[[], None]) -> None:
        start = time.perf_counter()
        super()._call_plugin(call, enqueue)
        self._wait()
        self._tell(call, start, time.perf_counter() - start)
