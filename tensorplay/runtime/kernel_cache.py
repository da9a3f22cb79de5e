"""Compiled kernels, shared by every session of the process, and through the disk by later ones.

Kernels are compiled several to a module, since each module has a fixed cost. They are looked up one
by one: on disk, a kernel's entry names the module that holds it. So after an edit to a model the
old modules are loaded, and only the kernels that none of them holds are compiled.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.kernel_encoding import encode_kernel
from tensorplay.graph.locks import new_lock
from tensorplay.runtime import disk_cache
from tensorplay.runtime.source_version import source_version

Code = TypeVar("Code", covariant=True)

# A compiler's time grows faster than its input, and Ctrl-C waits for the end of a batch.
_KERNELS_PER_BATCH = 64


class Module(NamedTuple):
    """Kernels that were compiled together, and the result in a form that holds no address."""

    kernels: Sequence[Kernel]
    image: bytes


class KernelCompiler(Protocol[Code]):
    """A back end's compiler."""

    def identity(self) -> Sequence[str]:
        """Everything besides our own source that an image depends on."""

    def compile(self, kernels: Sequence[Kernel]) -> Sequence[Module]:
        """Modules that hold the kernels between them."""

    def load(self, image: bytes, count: int) -> Sequence[Code]:
        """The code of each of a module's `count` kernels, ready to run."""


class KernelCache(Generic[Code]):
    """Machine code for as long as its kernel lives, in a plan or in a cache of kernel IR."""

    def __init__(self, compiler: KernelCompiler[Code]) -> None:
        self.compiled_count = 0
        self._compiler = compiler
        self._code: weakref.WeakKeyDictionary[Kernel, Code] = weakref.WeakKeyDictionary()
        self._lock = new_lock()

    def get(self, kernels: Iterable[Kernel]) -> dict[Kernel, Code]:
        """The code of each kernel, compiling those that are neither in memory nor on disk."""
        distinct = list(dict.fromkeys(kernels))
        with self._lock:
            keys = self._keys([kernel for kernel in distinct if kernel not in self._code])
            self._load_stored(keys)
            new = [kernel for kernel in distinct if kernel not in self._code]
            batches = -(-len(new) // _KERNELS_PER_BATCH)
            for first in range(batches):
                self._compile(new[first::batches], keys)
            return {kernel: self._code[kernel] for kernel in distinct}

    def _keys(self, kernels: Sequence[Kernel]) -> dict[Kernel, str]:
        """Each kernel's key in the disk cache, or nothing if that is not in use."""
        if not (kernels and disk_cache.is_enabled() and (version := source_version())):
            return {}
        compiler = disk_cache.key_for([version, *self._compiler.identity()])
        return {k: disk_cache.key_for(["kernel", compiler, encode_kernel(k)]) for k in kernels}

    def _load_stored(self, keys: dict[Kernel, str]) -> None:
        found: dict[str, Code] = {}
        for key in keys.values():
            if key not in found and (stored := _module_holding(key)):
                members, image = stored
                found.update(zip(members, self._compiler.load(image, len(members)), strict=True))
        self._code.update({kernel: found[key] for kernel, key in keys.items() if key in found})

    def _compile(self, batch: Sequence[Kernel], keys: dict[Kernel, str]) -> None:
        for kernels, image in self._compiler.compile(batch):
            self._code.update(zip(kernels, self._compiler.load(image, len(kernels)), strict=True))
            self.compiled_count += len(kernels)
            if keys:  # Only now, so that a module which cannot be loaded is not kept.
                _store_module([keys[kernel] for kernel in kernels], image)


def _module_holding(kernel_key: str) -> tuple[list[str], bytes] | None:
    """The keys of a stored module's kernels, and its image."""
    module_key = disk_cache.load(kernel_key)
    entry = module_key and disk_cache.load(module_key.decode())
    if not entry:
        return None
    members, _, image = entry.partition(b"\n")
    return members.decode().split(), image


def _store_module(members: Sequence[str], image: bytes) -> None:
    module_key = disk_cache.key_for(["module", *members])
    if disk_cache.store(module_key, " ".join(members).encode() + b"\n" + image):
        for kernel_key in members:
            disk_cache.store(kernel_key, module_key.encode())
