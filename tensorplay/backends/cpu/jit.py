"""From LLVM IR text to code in this process."""

import itertools
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tensorplay.backends.disk_cache import cached
from tensorplay.compiler.kernels.target import Target

# Raise it when the same source is to give other code, as with other options for the compiler.
_VERSION = "1"

_lock = threading.RLock()
_library_numbers = itertools.count()


class Function(NamedTuple):
    """Machine code. It stays mapped for as long as its library is referred to."""

    address: int
    library: Any


class _Engine(NamedTuple):
    machine: Any
    linker: Any


def compile_functions(source: str, names: Sequence[str]) -> list[Function]:
    """The named functions of a module."""
    with _lock:
        engine = _engine()
        compiler = [
            _VERSION,
            llvmlite.__version__,
            engine.machine.triple,
            processor_name(),
            *_host_features(),
        ]
        image = cached([*compiler, source], lambda: _object_code(source))
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in names:
            builder.export_symbol(name)
        library = builder.link(engine.linker, f"library{next(_library_numbers)}")
    return [Function(library[name], library) for name in names]


def _object_code(source: str) -> bytes:
    """No optimiser runs: the schedules have made every choice already, and it adds only time."""
    machine = _engine().machine
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


def processor_name() -> str:
    """LLVM's name for this processor."""
    return str(llvm.get_host_cpu_name())


def is_x86() -> bool:
    """Whether this process runs on an x86 processor."""
    return str(llvm.get_process_triple()).startswith("x86")


@cache
def host_target() -> Target:
    """This processor, as schedules see it."""
    features = _host_features()
    has_wide_vectors = "+avx512bw" in features
    return Target(
        vector_bytes=64 if has_wide_vectors else 32 if "+avx" in features else 16,
        vector_registers=16 if is_x86() and not has_wide_vectors else 32,
        parallel_tasks=32,
        has_vector_maths=False,
        has_fused_multiply_add="+fma" in features or not is_x86(),
    )


def _host_features() -> list[str]:
    try:
        return str(llvm.get_host_cpu_features().flatten()).split(",")
    except RuntimeError:  # LLVM cannot ask every system.
        return []


@cache
def _engine() -> _Engine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor_name(),
        features=",".join(_host_features()),
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    return _Engine(machine, llvm.create_lljit_compiler())
