"""The processors and the memory that this process may use. A container's quota counts."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_PROCESSOR_FACTS = ("cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def processor_count() -> int:
    """How many processors the process's threads may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_threads() -> int:
    """How many threads can be busy at once, for as long as they like."""
    limits = [processor_count()]
    for folder in _control_groups("cpu"):
        version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or version_1:
            case [quota, period] if quota.isdecimal():  # No limit is "max" or -1.
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def within_memory_quota(byte_count: int) -> int:
    """`byte_count`, or the process's quota of memory if that is less."""
    limits = (
        int(word)
        for folder in _control_groups("memory")
        for word in _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if word.isdecimal()
    )
    return min([byte_count, *limits])


def processor_identity() -> list[str]:
    """Text that differs between kinds of processor, for machines that share a home folder."""
    first = _text(Path("/proc/cpuinfo")).partition("\n\n")[0]
    facts = [line for line in first.splitlines() if line.startswith(_PROCESSOR_FACTS)]
    return [platform.machine(), *(facts or [platform.processor()])]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of the process's control group and of those around it, whose limits all hold.

    A container may see its own group as the root, and then the deeper folders do not exist.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree, and version 1 a tree for each controller.
        if not controllers or controller in controllers.split(","):
            root = _CONTROL_GROUPS / controller if controllers else _CONTROL_GROUPS
            group = PurePosixPath(name.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
