"""From LLVM IR text to code in this process."""

import itertools
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tensorplay.compiler.target import Target
from tensorplay.runtime.disk_cache import cached
from tensorplay.runtime.interrupts import uninterrupted
from tensorplay.runtime.native_calls import call_compiler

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


class _Processor(NamedTuple):
    triple: str
    name: str
    features: tuple[str, ...]


def compile_functions(
    source: str, names: Sequence[str], imports: Mapping[str, int] | None = None
) -> list[Function]:
    """The named functions of a module, in which each name of `imports` has that address."""
    return call_compiler(lambda: _link(source, names, imports or {}))


def _link(source: str, names: Sequence[str], imports: Mapping[str, int]) -> list[Function]:
    with _lock:
        compiler = [_VERSION, llvmlite.__version__, _machine().triple, _host().name]
        image = cached([*compiler, *_host().features, source], lambda: _object_code(source))
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        number = next(_library_numbers)
        library = builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"library{number}")
    return [Function(library[name], library) for name in names]


def _object_code(source: str) -> bytes:
    """No optimiser runs: the schedules have made every choice already, and it adds only time."""
    machine, context = _machine(), llvm.create_context()
    try:
        with llvm.parse_assembly(source, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            image = bytes(machine.emit_object(module))
    except BaseException:
        # A signal's handler may raise before `with` has the module. Python then frees that later,
        # which would crash if its context had gone.
        context.detach()
        raise
    context.close()
    return image


def processor_name() -> str:
    """LLVM's name for this processor."""
    return _host().name


def architecture() -> str:
    """LLVM's name for this processor's instruction set, such as "x86_64" or "aarch64"."""
    return _host().triple.partition("-")[0].replace("arm64", "aarch64")


@cache
def host_target() -> Target:
    """This processor, as schedules see it."""
    features, is_x86 = _host().features, architecture() == "x86_64"
    has_wide_vectors = "+avx512bw" in features
    return Target(
        vector_bytes=64 if has_wide_vectors else 32 if "+avx" in features else 16,
        vector_registers=16 if is_x86 and not has_wide_vectors else 32,
        parallel_tasks=32,
        has_vector_maths=False,
        has_fused_multiply_add="+fma" in features or not is_x86,
        calls_c=True,
    )


@cache
def _host() -> _Processor:
    with uninterrupted():
        try:
            features = tuple(llvm.get_host_cpu_features().flatten().split(","))
        except RuntimeError:  # LLVM cannot ask every system.
            features = ()
        return _Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The default linker maps code and constants apart, and aborts if over 2 GiB come between them.
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(_host().triple).create_target_machine(
        cpu=processor_name(),
        features=",".join(_host().features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


# A child must not be left with LLVM in the middle of another thread's work.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
