"""Choosing a matrix product's tile by timing the device.

What is timed is a plain product of about the same rows and columns, and never the user's kernel,
which may overwrite a variable. So the tiles are compiled for timing once, whatever the model.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tensorplay.backends.opencl.programs import Built, Code, OpenClCompiler
from tensorplay.backends.opencl.queue import Queue, driver_errors
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.kernel_ir.narrowing import narrowed
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, Term, Write
from tensorplay.compiler.loop_ir.polynomial import atom, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64, DType
from tensorplay.graph.errors import DeviceError, OutOfMemoryError
from tensorplay.runtime import disk_cache
from tensorplay.runtime.device import Region
from tensorplay.runtime.kernel_cache import KernelCache
from tensorplay.runtime.source_version import source_version

# With fewer multiply-adds than this, a product is over in about the time that a launch takes.
_WORTH_TIMING = 2**24
# A result of this side fills any device, so a larger one would tell nothing new.
_LONGEST_SIDE = 2048
_DEPTH = 256
# The best is taken. The first may include the driver's own set-up.
_TIMINGS = 4


class Trial(NamedTuple):
    """The type and the sizes of a product that is timed. It stands for all that round up to it."""

    dtype: DType
    batch: int
    rows: int
    columns: int


class Tuner:
    """One device's timings, which last for the process, and through the disk cache beyond it."""

    def __init__(self, compiler: OpenClCompiler, kernel_cache: KernelCache[Code]) -> None:
        self._compiler, self._kernel_cache = compiler, kernel_cache
        self._seconds: dict[Trial, dict[str, float]] = {}

    def fastest(self, kernel: Kernel, sizes: Sequence[int]) -> Kernel:
        """The kernel or one of its variants, for a launch with these sizes."""
        if not kernel.variants or kernel.cost.evaluated(sizes.__getitem__) < _WORTH_TIMING:
            return kernel
        trial = _trial_for(kernel, sizes)
        if trial not in self._seconds:
            self._seconds[trial] = self._recalled_or_timed(trial)
        seconds = self._seconds[trial]
        return min((kernel, *kernel.variants), key=lambda k: seconds.get(tile_of(k), math.inf))

    def _recalled_or_timed(self, trial: Trial) -> dict[str, float]:
        def timed() -> bytes:
            with driver_errors():
                return json.dumps(self._time(trial)).encode()

        try:
            if (version := source_version()) is None:
                return dict(json.loads(timed()))
            key = ["tiles", version, *self._compiler.identity(), repr(trial)]
            return dict(json.loads(disk_cache.cached(key, timed)))
        except (DeviceError, OutOfMemoryError):
            return {}  # The run itself may still fit, with the smallest tile.

    def _time(self, trial: Trial) -> dict[str, float]:
        """The seconds that each tile takes by the device's own clock, if it can be launched."""
        context, abilities = self._compiler.context, self._compiler.abilities
        queue, (dtype, batch, rows, columns) = Queue(context, abilities, is_timed=True), trial

        def zeros(length: int, dtype: DType) -> Region:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            return Region(cl.Buffer(context, flags, hostbuf=np.zeros(length, dtype)))

        lengths = [rows * _DEPTH, _DEPTH * columns, batch * rows * columns]
        failure, regions = zeros(1, INT64), [zeros(length, dtype) for length in lengths]
        sizes = [batch, rows, columns // 4]

        def launcher(kernel: Kernel, code: Code) -> Callable[[], Any]:
            tasks = range(kernel.task_count(sizes))
            return queue.launcher(kernel, code, failure, regions, sizes, tasks)

        product = _plain_product(dtype, abilities.target)
        kernels = [narrowed(each, sizes, lengths) for each in (product, *product.variants)]
        built = (Built(*pair) for pair in self._kernel_cache.get(kernels).items())
        launches = {tile_of(b.kernel): launcher(*b) for b in built if not b.misfit(abilities)}
        # The tiles take turns, since a GPU that was idle raises its clock as it works.
        rounds = [{tile: enqueue() for tile, enqueue in launches.items()} for _ in range(_TIMINGS)]
        queue.wait()
        return {tile: min(_seconds_of(events[tile]) for events in rounds) for tile in launches}


def _seconds_of(event: Any) -> float:
    return float(event.profile.end - event.profile.start) * 1e-9


def tile_of(kernel: Kernel) -> str:
    """The shape of a product's tile, and the size of the work-group that computes it."""
    (_, rows), (_, columns) = kernel.grid[-2:]
    return f"{rows}x{columns}/{kernel.work_group}"


def _trial_for(kernel: Kernel, sizes: Sequence[int]) -> Trial:
    *batch, rows, columns = (extent.evaluated(sizes.__getitem__) for extent, _ in kernel.grid)
    rows, columns = (min(max(_rounded_up(n), 32), _LONGEST_SIDE) for n in (rows, columns))
    most = _LONGEST_SIDE**2 // (rows * columns)
    # A product's arrays hold its operands, in the type in which they are multiplied.
    return Trial(kernel.arrays[0][1], min(_rounded_up(math.prod(batch)), most), rows, columns)


def _rounded_up(number: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    step = 1 << max(number.bit_length() - 2, 0)
    return -(-number // step) * step


@cache
def _plain_product(dtype: DType, target: Target) -> Kernel:
    """Copies of one `a @ b`. The sizes are their number, the rows and a quarter of the columns."""
    # A process that finds its plans and its timings on disk never loads the schedules.
    from tensorplay.compiler.codegen.gpu.tiles import gpu_product

    batch, rows, quarter, copy, row, column, step = map(atom, range(7))
    columns = quarter * 4  # Written so, it is known to allow vectors.
    terms = (
        *(Term("size", INT64, detail=position) for position in range(3)),
        *(Term("axis", INT64, detail=position) for position in range(4)),
        Term("load", dtype, detail=Access(0, row * _DEPTH + step)),
        Term("load", dtype, detail=Access(1, step * columns + column)),
        Term("matmul", dtype, (7, 8)),
    )
    axes = Axis(3, batch), Axis(4, rows), Axis(5, columns), Axis(6, polynomial(_DEPTH), True)
    write = Write(Access(2, (copy * rows + row) * columns + column), 9, is_final=True)
    return gpu_product(Formula(terms, axes, (write,), (dtype,) * 3, 3), target)
