"""Compiling kernels with LLVM, in a few modules that threads take in turn.

A module for each kernel would cost too much: LLVM takes some 3 ms to set up for one, and the linker
starts each on a page of its own, where the small kernels of a loop compete for a few cache sets.
"""

from collections.abc import Sequence

from tensorplay.backends.cpu import jit
from tensorplay.compiler.kernel_ir.instructions import Kernel, each_statement
from tensorplay.runtime.kernel_cache import Module
from tensorplay.runtime.machine import available_threads

# A module of this many statements takes several times as long to compile as to set up.
_SMALLEST_MODULE = 100
# Each holds tens of megabytes while it compiles, and rendering, which has the GIL, limits the gain.
_MOST_THREADS = 8
# With more modules than threads, one thread renders while another compiles.
_MODULES_PER_THREAD = 2


class CpuCompiler:
    """The `KernelCompiler` for this processor. An image is an object file."""

    def identity(self) -> Sequence[str]:
        return jit.compiler_identity()

    def compile(self, kernels: Sequence[Kernel]) -> list[Module]:
        from tensorplay.backends.cpu.render import render_module  # Cached code never needs it.

        def source(group: Sequence[Kernel]) -> str:
            named = dict(zip(_names(len(group)), group, strict=True))
            text = render_module(named, jit.mask_register_uses())
            return jit.OPTIMISE * group[0].is_whole_loop + text

        threads = min(available_threads(), _MOST_THREADS)
        most = _MODULES_PER_THREAD * threads if threads > 1 else 1
        kinds = ([k for k in kernels if k.is_whole_loop is each] for each in (True, False))
        groups = [group for alike in kinds if alike for group in _balanced(alike, most)]
        return list(map(Module, groups, jit.compile_modules(source, groups, threads)))

    def load(self, image: bytes, count: int) -> list[jit.Function]:
        return jit.link_functions(image, _names(count))


def _names(count: int) -> list[str]:
    return [f"kernel{number}" for number in range(count)]


def _balanced(kernels: Sequence[Kernel], most: int) -> list[list[Kernel]]:
    """Up to `most` groups of about equal length, the one with the longest kernel first."""
    lengths = {kernel: sum(1 for _ in each_statement(kernel.body)) for kernel in kernels}
    count = max(min(sum(lengths.values()) // _SMALLEST_MODULE, len(kernels), most), 1)
    groups: list[list[Kernel]] = [[] for _ in range(count)]
    totals = [0] * count
    for kernel in sorted(kernels, key=lambda kernel: -lengths[kernel]):
        shortest = totals.index(min(totals))
        groups[shortest].append(kernel)
        totals[shortest] += lengths[kernel]
    return groups
