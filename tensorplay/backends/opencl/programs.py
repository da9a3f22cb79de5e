"""Building kernels into OpenCL programs, which are kept on disk."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyopencl as cl

from tensorplay.backends.opencl.abilities import Abilities
from tensorplay.backends.opencl.entries import Entry, entries_of, render_program
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.runtime.disk_cache import cached
from tensorplay.runtime.native_calls import call_compiler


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


def build_kernels(context: Any, abilities: Abilities, kernels: Sequence[Kernel]) -> list[Code]:
    """One program for all the kernels, since each build has a large fixed cost."""
    named = {f"kernel{number}": kernel for number, kernel in enumerate(kernels)}
    options = ["-cl-std=CL1.2", "-w"]
    options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * abilities.rounds_division
    source = render_program(named, abilities)
    if abilities.caches_programs:
        program = call_compiler(lambda: _built(cl.Program(context, source), options))
    else:
        program = call_compiler(lambda: _through_disk(context, source, options))
    return [Code(program, entry, []) for entry in entries_of(named, abilities)]


def _through_disk(context: Any, source: str, options: list[str]) -> Any:
    (device,), fresh = context.devices, []

    def make() -> bytes:
        fresh.append(_built(cl.Program(context, source), options))
        return bytes(fresh[0].get_info(cl.program_info.BINARIES)[0])

    driver = [device.platform.version, device.name, device.version, device.driver_version]
    binary = cached([*driver, *options, source], make)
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
