"""From LLVM IR text to code in this process."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import llvmlite
import llvmlite.binding as llvm

from tensorplay.compiler.target import Target
from tensorplay.runtime.disk_cache import cached
from tensorplay.runtime.interrupts import uninterrupted
from tensorplay.runtime.machine import available_threads
from tensorplay.runtime.native_calls import call_compiler, in_parallel

Item = TypeVar("Item")

# Raise it when the same source is to give other code, as with other options for the compiler.
_VERSION = "2"
# A module that starts with this line is optimised. For others that would only add time, since the
# schedules have made every choice already.
OPTIMISE = "; optimise\n"
# They do nearly as well as LLVM's standard pipeline, in a fraction of its time.
_PASSES = "sroa simplify_cfg loop_rotate loop_unroll sroa instruction_combine simplify_cfg"
# A linker keeps some 10 kB of each library that it ever had, until the last of them is freed.
_LIBRARIES_PER_LINKER = 32

# Held from the start of any work in LLVM until every thread that shares it has finished.
_lock = threading.RLock()
_library_numbers = itertools.count()
# Target machines that no thread is using. One cannot compile two modules at once.
_idle_machines: list[llvm.TargetMachine] = []


class Function(NamedTuple):
    """Machine code. It stays mapped for as long as its library is referred to."""

    address: int
    library: Any


class _Processor(NamedTuple):
    triple: str
    name: str
    features: tuple[str, ...]


def compile_functions(
    source: str,
    names: Sequence[str],
    imports: Mapping[str, int] | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> list[Function]:
    """The named functions of a module, in which each name of `imports` has that address.

    If the module is not in the disk cache, `meanwhile` is called while LLVM compiles it.
    """

    def make() -> bytes:
        jobs = [lambda: _object_code(source), *([meanwhile] if meanwhile else [])]
        return cast(bytes, in_parallel(lambda job: job(), jobs, available_threads())[0])

    image = cached([*compiler_identity(), source], lambda: _in_llvm(make))
    return link_functions(image, names, imports)


def compile_modules(
    source_of: Callable[[Item], str], items: Sequence[Item], threads: int
) -> list[bytes]:
    """The object file of each item's source, made on up to `threads` threads."""
    return _in_llvm(lambda: in_parallel(lambda x: _object_code(source_of(x)), items, threads))


def link_functions(
    image: bytes, names: Sequence[str], imports: Mapping[str, int] | None = None
) -> list[Function]:
    """Load an object file into this process, and give its named functions."""

    def link() -> list[Function]:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        number = next(_library_numbers)
        library = builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"library{number}")
        return [Function(library[name], library) for name in names]

    return _in_llvm(link)


def compiler_identity() -> list[str]:
    """All that an object file depends on besides its source."""
    return [_VERSION, llvmlite.__version__, _host().triple, _host().name, *_host().features]


def _in_llvm(work: Callable[[], Item]) -> Item:
    def locked() -> Item:
        with _lock:
            return work()

    return call_compiler(locked)


def _object_code(source: str) -> bytes:
    machine, context = _take_machine(), llvm.create_context()
    try:
        with llvm.parse_assembly(source, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            if source.startswith(OPTIMISE):
                _optimise(machine, module)
            image = _emit_object(machine, module)
    except BaseException:
        # A signal's handler may raise before `with` has the module. Python then frees that later,
        # which would crash if its context had gone.
        context.detach()
        raise
    context.close()
    _idle_machines.append(machine)
    return image


def _optimise(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> None:
    """Put private arrays in registers, and unroll short loops. No floating-point result changes."""
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as options,
        llvm.create_pass_builder(machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        for name in _PASSES.split():
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)


def _emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object(module)`, without the one lock that llvmlite holds around every call.

    LLVM needs no lock here, since the machine and the module's context are this thread's alone.
    """
    library, name = llvm.ffi.lib, "LLVMPY_TargetMachineEmitToMemory"
    locked = getattr(library, name)
    emit = ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)((name, library))
    with llvm.ffi.OutputString() as error:
        if not (memory := emit(machine, module, True, error)):
            raise RuntimeError(str(error))
    try:
        start, size = library.LLVMPY_GetBufferStart(memory), library.LLVMPY_GetBufferSize(memory)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(memory)


def mask_register_uses() -> list[str]:
    """Lines of IR that seem to read each of AVX-512's mask registers, and make no instruction.

    LLVM 22 joins `vpmovd2m` and `kmov` into `vmovmskps` even for registers 16 to 31, which that
    cannot name, and so the code silently reads another register. It leaves the pair alone if
    another block of the function uses the same mask register.
    """
    if "+avx512bw" not in _host().features:
        return []
    registers = ",".join(f"{{k{number}}}" for number in range(8))
    return [f'call void asm sideeffect "", "{registers}"({", ".join(["i16 undef"] * 8)})']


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
        widens_float16="+f16c" in features or architecture() == "aarch64",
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
    _initialise()
    # The default linker maps code and constants apart, and aborts if over 2 GiB come between them.
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def _take_machine() -> llvm.TargetMachine:
    with suppress(IndexError):
        return _idle_machines.pop()
    _initialise()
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
