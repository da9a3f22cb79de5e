"""Where a run's time goes."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorplay.graph.aliases import Nested
from tensorplay.graph.atomic import write_atomically
from tensorplay.graph.node import Node
from tensorplay.graph.source import Source
from tensorplay.graph.text import printable, table
from tensorplay.runtime.collector import collector_paused

# Told of each step of a run as it ends: the step, its start, and its length, in seconds.
Recorder: TypeAlias = Callable[[Any, float, float], None]

# A trace has the first steps of a long loop. The totals count them all.
MAX_EVENTS = 100_000
_ROWS = 25


class SlowSpot(NamedTuple):
    """A node that is likely to make a run slow. It prints with the line that built it.

    Attributes
    ----------
    node
        The node.
    reason
        What it does, and what would help.
    """

    node: Node
    reason: str

    def __str__(self) -> str:
        forward = forward_of(self.node)
        return printable(f"{forward.source}: the {self.node.op} {self.node.name!r} {self.reason}")


@dataclass(frozen=True)
class ProfiledKernel:
    """One kernel, or one node that NumPy computed, over a whole run.

    Attributes
    ----------
    name
        As in the plan's source; "host" for NumPy.
    nodes
        All that it computes, the costliest kind first.
    calls, seconds
        How often it ran, and for how long in all.
    """

    name: str
    nodes: list[Node]
    calls: int
    seconds: float

    @property
    def sources(self) -> list[Source]:
        """The lines that built its nodes; for gradient nodes, their forward nodes."""
        return list(dict.fromkeys(forward_of(node).source for node in self.nodes))

    @property
    def ops(self) -> str:
        """Its nodes' ops in short, with a prime for the gradient of one."""
        names = (forward_of(n).op + "'" * (n.gradient_of is not None) for n in self.nodes)
        return _few(list(dict.fromkeys(names)), 4)


@dataclass(frozen=True, repr=False)
class Profile:
    """The time of each kernel. It prints as a table.

    Attributes
    ----------
    kernels
        The slowest first.
    events
        The steps of one run, each as its kernel, its start and its length in seconds.
    slow_spots
        The nodes that are likely to make the run slow, each with a reason.
    """

    kernels: list[ProfiledKernel]
    events: list[tuple[ProfiledKernel, float, float]]
    slow_spots: list[SlowSpot] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The time of all kernels together."""
        return sum(kernel.seconds for kernel in self.kernels)

    def table(self, rows: int | None = _ROWS) -> str:
        """The kernels as a table, the slowest first.

        Parameters
        ----------
        rows
            How many to show, or None for all.

        Returns
        -------
        str
            Each one's time, share, calls, ops, nodes and source line, and then the slow spots.
        """
        lines = [
            (
                each.name,
                f"{each.seconds * 1e6:,.1f}",
                f"{each.seconds / (self.seconds or 1):.1%}",
                each.calls,
                each.ops,
                _few([node.name for node in each.nodes], 2),
                _few(list(map(str, each.sources)), 1),
            )
            for each in self.kernels[:rows]
        ]
        header = ("kernel", "time (us)", "share", "calls", "ops", "nodes", "built at")
        total = f"{len(self.kernels)} kernels in {self.seconds * 1e6:,.1f} us"
        rendered = table([header, *lines], numeric=(1, 2, 3))
        return "\n".join([rendered, total, *(f"Slow: {spot}" for spot in self.slow_spots)])

    def chrome_trace(self) -> dict[str, Nested]:
        """One run in the Trace Event Format, which Perfetto and chrome://tracing open.

        Returns
        -------
        dict
            Plain data, ready for `json.dump`.
        """
        origin = min((start for _, start, _ in self.events), default=0)
        details = {
            id(each): {
                "name": each.ops,
                "cat": "host" if each.name == "host" else "kernel",
                "args": {
                    "kernel": each.name,
                    "nodes": [node.name for node in each.nodes],
                    "built at": list(map(str, each.sources)),
                },
            }
            for each in self.kernels
        }
        return {
            "traceEvents": [
                {"ph": "X", "pid": 1, "tid": 1, "ts": (start - origin) * 1e6, "dur": length * 1e6}
                | details[id(kernel)]
                for kernel, start, length in self.events
            ]
        }

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write `chrome_trace()` as JSON.

        Parameters
        ----------
        path
            The file.
        """
        write_atomically(path, [json.dumps(self.chrome_trace()).encode()])

    def __repr__(self) -> str:
        return self.table()


class Recording:
    """The steps of one run."""

    def __init__(self) -> None:
        self.lengths: dict[Hashable, float] = defaultdict(float)
        self.calls: dict[Hashable, int] = defaultdict(int)
        self.events: list[tuple[Hashable, float, float]] = []

    def __call__(self, step: Hashable, start: float, length: float) -> None:
        self.lengths[step] += length
        self.calls[step] += 1
        if len(self.events) < MAX_EVENTS:
            self.events.append((step, start, length))


def measure(
    run: Callable[[Recorder], object],
    repeats: int,
    describe: Callable[[Any], tuple[str, Iterable[Node]]],
) -> Profile:
    """Each step's median time. A first run, where drivers compile and pages fault, is dropped."""
    recordings = []
    for _ in range(repeats + 1):
        recordings.append(Recording())
        with collector_paused():  # A collection would count as the time of some small step.
            run(recordings[-1])
    last, kernels = recordings[-1], {}
    for step, calls in last.calls.items():
        name, nodes = describe(step)
        seconds = float(np.median([recording.lengths[step] for recording in recordings[1:]]))
        kernels[step] = ProfiledKernel(name, list(nodes), calls, seconds)
    events = [(kernels[step], start, length) for step, start, length in last.events]
    return Profile(sorted(kernels.values(), key=lambda kernel: -kernel.seconds), events)


def forward_of(node: Node) -> Node:
    """The node that a derivative of any order stems from, or the node itself."""
    while node.gradient_of is not None:
        node = node.gradient_of
    return node


def _few(items: Sequence[str], count: int) -> str:
    return ", ".join(items[:count]) + f" +{len(items) - count}" * (len(items) > count)
