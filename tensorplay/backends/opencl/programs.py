"""Building kernels into OpenCL programs, which are kept on disk."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyopencl as cl

from tensorplay.backends.opencl.abilities import Abilities
from tensorplay.backends.opencl.entries import Entry, entries_of, render_program
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.runtime.device import WorkGroupError
from tensorplay.runtime.disk_cache import cached
from tensorplay.runtime.kernel_cache import Module
from tensorplay.runtime.native_calls import call_compiler


class Limits(NamedTuple):
    """What the driver says of one compiled kernel. One that needs many registers may get less."""

    largest_work_group: int
    # How many work-items the hardware runs in step.
    preferred_multiple: int
    local_bytes: int


class Code(NamedTuple):
    """A kernel in a built program."""

    program: Any
    entry: Entry
    # Kernel objects that no launch has now. pyopencl generates Python code for each new one.
    idle: list[Any]

    def take(self) -> Any:
        """A kernel object whose arguments nothing else sets."""
        try:
            return self.idle.pop()
        except IndexError:
            return cl.Kernel(self.program, self.entry.name)

    def limits(self) -> Limits:
        """The kernel's own limits, which may be below the device's."""
        kernel, (device,), info = self.take(), self.program.devices, cl.kernel_work_group_info
        self.idle.append(kernel)
        names = (info.WORK_GROUP_SIZE, info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, info.LOCAL_MEM_SIZE)
        return Limits(*(kernel.get_work_group_info(name, device) for name in names))


class Built(NamedTuple):
    """The form of a plan's kernel that one launch runs, and its code."""

    kernel: Kernel
    code: Code

    def misfit(self, abilities: Abilities) -> WorkGroupError | None:
        """Why it cannot be launched in the work-groups that it was written for, if so."""
        if (needed := self.kernel.work_group) == 1:
            return None
        largest, _, local_bytes = self.code.limits()
        if needed > largest:
            problem = f"work-groups of {needed}, and its limit is {largest}"
        elif local_bytes > (limit := abilities.local_bytes):
            problem = f"{local_bytes:,} bytes of local memory, and the limit is {limit:,}"
        else:
            return None
        name = self.code.program.devices[0].name.strip()
        message = f"on {name} a compiled kernel needs {problem}; use device='cpu'"
        return WorkGroupError(message, needed, min(largest, needed // 2))


@dataclass(frozen=True)
class OpenClCompiler:
    """The `KernelCompiler` for a context's device.

    An image is a program's source and its entries. The binary is found by that source: in the
    driver's own cache if it has one, and else in ours.
    """

    context: Any
    abilities: Abilities

    def identity(self) -> Sequence[str]:
        # Some drivers report the memory that is free now. No source depends on that.
        lasting = replace(self.abilities, memory_bytes=0, largest_buffer=0)
        return [*_driver(self.context.devices[0]), repr(lasting)]

    def compile(self, kernels: Sequence[Kernel]) -> list[Module]:
        """One program for all the kernels, since each build has a large fixed cost."""
        named = {f"kernel{number}": kernel for number, kernel in enumerate(kernels)}
        image = [render_program(named, self.abilities), entries_of(named, self.abilities)]
        return [Module(kernels, json.dumps(image).encode())]

    def load(self, image: bytes, count: int) -> list[Code]:
        source, entries = json.loads(image)
        options = ["-cl-std=CL1.2", "-w"]
        options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * self.abilities.rounds_division
        if self.abilities.caches_programs:
            program = call_compiler(lambda: _built(cl.Program(self.context, source), options))
        else:
            program = call_compiler(lambda: _through_disk(self.context, source, options))
        return [Code(program, Entry(*fields), []) for fields in entries]


def _driver(device: Any) -> list[str]:
    return [device.platform.version, device.name, device.version, device.driver_version]


def _through_disk(context: Any, source: str, options: list[str]) -> Any:
    (device,), fresh = context.devices, []

    def make() -> bytes:
        fresh.append(_built(cl.Program(context, source), options))
        return bytes(fresh[0].get_info(cl.program_info.BINARIES)[0])

    binary = cached([*_driver(device), *options, source], make)
    if not fresh:
        with suppress(cl.Error):  # A driver may change its format and not its version.
            return _built(cl.Program(context, [device], [binary]), options)
        make()
    return fresh[0]


def _built(program: Any, options: list[str]) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        # pyopencl's own disk cache fails outright where its folder cannot be written.
        return program.build(options, cache_dir=False)
