"""Compiled kernels, shared by every session of the process."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.graph.locks import new_lock

Code = TypeVar("Code")

# Each call of a compiler has a fixed cost, and its time grows faster than its input.
_KERNELS_PER_BATCH = 64


class KernelCache(Generic[Code]):
    """Machine code for as long as its kernel lives, in a plan or in the scheduler's own cache."""

    def __init__(self, compile_batch: Callable[[Sequence[Kernel]], Sequence[Code]]) -> None:
        self.compiled_count = 0
        self._compile_batch = compile_batch
        self._code: weakref.WeakKeyDictionary[Kernel, Code] = weakref.WeakKeyDictionary()
        self._lock = new_lock()

    def get(self, kernels: Iterable[Kernel]) -> dict[Kernel, Code]:
        """The code of each kernel, compiling those that are new."""
        distinct = list(dict.fromkeys(kernels))
        with self._lock:
            new = [kernel for kernel in distinct if kernel not in self._code]
            for start in range(0, len(new), _KERNELS_PER_BATCH):
                batch = new[start : start + _KERNELS_PER_BATCH]
                self._code.update(zip(batch, self._compile_batch(batch), strict=True))
                self.compiled_count += len(batch)
            return {kernel: self._code[kernel] for kernel in distinct}
