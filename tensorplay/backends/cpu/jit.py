"""From LLVM IR text to code in this process."""

import itertools
import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tensorplay.backends.disk_cache import cached
from tensorplay.compiler.kernels.target import Target

# Raise it when the same source is to give other code, as with other options for the compiler.
_VERSION = "1"
# A linker keeps some 10 kB of each library that it ever had, until the last of them is freed.
_LIBRARIES_PER_LINKER = 32

_lock = threading.RLock()
_library_numbers = itertools.count()


class Function(NamedTuple):
    """Machine code. It stays mapped for as long as its library is referred to."""

    address: int
    library: Any


def compile_functions(source: str, names: Sequence[str]) -> list[Function]:
    """The named functions of a module."""
    with _lock:
        compiler = [
            _VERSION,
            llvmlite.__version__,
            _machine().triple,
            processor_name(),
            *_host_features(),
        ]
        image = cached([*compiler, source], lambda: _object_code(source))
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in names:
            builder.export_symbol(name)
        number = next(_library_numbers)
        library = builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"library{number}")
    return [Function(library[name], library) for name in names]


def _object_code(source: str) -> bytes:
    """No optimiser runs: the schedules have made every choice already, and it adds only time."""
    machine = _machine()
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


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The default linker maps code and constants apart, and aborts if over 2 GiB come between them.
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor_name(),
        features=",".join(_host_features()),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


# A child must not be left with LLVM in the middle of another thread's work.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
