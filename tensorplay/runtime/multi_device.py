"""Running a split plan: each device takes its stretches of steps, with transfers between."""

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from tensorplay.compiler.plan.steps import Buffer, Step, Transfer
from tensorplay.graph.dtypes import Array
from tensorplay.runtime.device import Layout, Region, Runner
from tensorplay.runtime.device_set import DeviceSet
from tensorplay.runtime.interrupts import uninterrupted
from tensorplay.runtime.profile import Recorder


class MultiDeviceRunner:
    """A runner. No device commits before all have finished their steps."""

    def __init__(
        self,
        devices: DeviceSet,
        layout: Layout,
        regions: Mapping[Buffer, Region],
        record: Recorder | None,
    ) -> None:
        self._devices, self._layout, self._regions, self._record = devices, layout, regions, record
        plan = layout.plan
        devices.compile(layout)
        self._steps: list[Runner | Transfer] = []
        for runner, steps in itertools.groupby(plan.steps, _runner_of):
            if runner is not None:
                self._steps.append(self._stretch(runner, steps))
            else:
                self._steps += [step for step in steps if isinstance(step, Transfer)]
        self._commits = [
            self._stretch(name, own)
            for name in plan.devices
            if (own := [launch for launch in plan.commit if launch.device == name])
        ]

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        layout = self._layout
        for step in self._steps:
            if isinstance(step, Transfer):
                self._copy(step, feeds)
            else:
                step(())
        results = [np.empty(layout.sizes.shape(x), x.dtype) for x in layout.program.fetches]
        with uninterrupted():
            for commit in self._commits:
                commit(())
        return list(map(self._read, layout.plan.results, results))

    def _stretch(self, name: str, steps: Iterable[Step]) -> Runner:
        part = self._layout.part(steps)
        return self._devices[name].device.link(part, self._regions, self._record)

    def _copy(self, transfer: Transfer, feeds: Sequence[Array]) -> None:
        source, start = transfer.source, time.perf_counter()
        if source.feed is not None:
            array = feeds[source.feed]
        elif transfer.is_from_host:
            array = cast(Array, self._layout.owner(source))
        else:
            array = self._read(source, np.empty(self._layout.byte_counts[source], "uint8"))
        self._devices[transfer.device].device.write(self._regions[transfer.destination], array)
        if self._record is not None:
            self._record(transfer, start, time.perf_counter() - start)

    def _read(self, buffer: Buffer, array: Array) -> Array:
        return self._devices[buffer.device].device.read(self._regions[buffer], array)


def _runner_of(step: Step) -> str | None:
    return None if isinstance(step, Transfer) else step.device
